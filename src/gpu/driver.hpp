// What Lode asks of a GPU's driver. Copies and kernels run in the order in which they were given.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/kernels/common.hpp"

namespace lode::gpu {

/// All that the choice of kernels and their geometry may depend on.
struct Card {
  std::string name;
  int capability = 0;  // such as 86
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that a block can have
  size_t l2_bytes = 0;
  size_t memory_bytes = 0;
  double bandwidth = 0;  // bytes a second

  /// Whether a kernel can start before the one before it has ended.
  bool overlaps_kernels() const { return capability >= 90; }
};

struct Launch {
  std::string_view kernel;  // the name of its struct of arguments
  Extent grid;
  int threads = 0;
  int shared_bytes = 0;
  std::vector<std::byte> arguments;
};

/// Launches that were recorded, to be replayed at little cost.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void launch() = 0;
};

/// Memory that frees itself. It must not outlive its driver.
using Allocation = std::shared_ptr<uint8_t>;

class Driver {
 public:
  virtual ~Driver() = default;

  virtual const Card& card() const = 0;
  /// Names the driver's version and the kernels' code.
  virtual std::string software() const = 0;
  virtual size_t free_bytes() = 0;

  /// Memory on the card, aligned to 256 bytes.
  virtual Allocation allocate(size_t bytes) = 0;
  /// Pinned host memory that kernels reach at the same address.
  virtual Allocation allocate_host(size_t bytes) = 0;
  /// Makes the same of the caller's pages, or returns null.
  virtual Allocation pin(std::span<std::byte> pages) = 0;

  /// Memory from `allocate_host` must stay as it is until `synchronise`. Any other is read at once.
  virtual void upload(void* to, const void* from, size_t bytes) = 0;
  /// Returns when the bytes have arrived.
  virtual void download(void* to, const void* from, size_t bytes) = 0;

  virtual void launch(std::span<const Launch> launches) = 0;
  virtual std::unique_ptr<Graph> record(std::span<const Launch> launches) = 0;
  virtual void synchronise() = 0;
  /// Whether `synchronise` would return at once. It throws what that would.
  virtual bool idle() = 0;

  // A second line of kernels, in no order with the first. They get room on the card before those.
  virtual void launch_aside(std::span<const Launch> launches) = 0;
  virtual void synchronise_aside() = 0;
};

/// Opens an NVIDIA card, or throws Unavailable.
std::unique_ptr<Driver> open_cuda(int index);

}  // namespace lode::gpu
