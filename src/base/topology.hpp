// What the process may use of the machine's processors.
#pragma once

namespace lode {

/// The cores that the process may run on, counting the hardware threads of one core once, and no
/// more than its container's share of CPU time. At least 1.
int physical_cores();

}  // namespace lode
