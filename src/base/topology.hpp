// What the process may use of the machine's processors.
#pragma once

namespace lode {

/// The cores that the process may run on, counting the hardware threads of one core once, and no
/// more than its container's share of CPU time. At least 1.
int physical_cores();

/// Keeps the calling thread to every `seats`-th of those cores, from number `seat` on, so that it
/// shares none with another seat. Does nothing if there are too few, or the system refuses.
void take_seat(int seat, int seats);

}  // namespace lode
