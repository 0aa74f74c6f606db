#include "cpu/kernels/level.hpp"

namespace lode::cpu::LODE_LEVEL {

const Kernels kKernels = {
    .pack = pack,
    .multiply_integers = multiply_integers,
    .multiply_floats = multiply_floats,
    .multiply_expert = multiply_expert,
    .gate_group = gate_group,
    .round = round,
    .normalise = normalise,
    .apply_gate = apply_gate,
    .add_scaled = add_scaled,
    .convolve = convolve,
    .recur = recur,
    .store_cell = store_cell,
    .widen = widen,
    .attend = attend,
};

}  // namespace lode::cpu::LODE_LEVEL
