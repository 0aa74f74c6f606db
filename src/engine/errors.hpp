// Failures of the engine that may pass by themselves.
#pragma once

#include "base/error.hpp"

namespace lode {

/// A request is in progress, and this must wait for it: HTTP 409.
class BusyError : public Error {
 public:
  using Error::Error;
};

/// The model cannot be loaded, as when another program has taken its memory: HTTP 503.
class LoadError : public Error {
 public:
  using Error::Error;
};

}  // namespace lode
