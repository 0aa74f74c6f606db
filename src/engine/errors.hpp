// Failures of the engine that are no request's fault.
#pragma once

#include "base/error.hpp"

namespace lode {

/// A request is in progress, and this must wait for it: HTTP 409.
class BusyError : public Error {
 public:
  using Error::Error;
};

/// A part of a checkpoint is missing or damaged.
class LostRecordError : public Error {
 public:
  using Error::Error;
};

/// The model cannot be loaded, or its device failed in a pass. A later try may succeed: HTTP 503.
class UnavailableError : public Error {
 public:
  using Error::Error;
};

/// The device is of no more use to this process, which ends with status 3.
class LostDeviceError : public UnavailableError {
 public:
  using UnavailableError::UnavailableError;
};

}  // namespace lode
