// The level of instructions that this folder is being compiled for.
//
// Code between LODE_BEGIN_KERNELS and LODE_END_KERNELS may use the level's instructions, and lives
// in its namespace. Compiler flags would not do: they would also reach the inline functions of
// shared headers, and the linker might then keep a copy of one that the processor cannot run.
#pragma once

#include "cpu/kernels.hpp"

#if defined(LODE_AVX512)
#define LODE_LEVEL avx512
#define LODE_TARGET "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"
#elif defined(LODE_AVX_VNNI)
#define LODE_LEVEL avx_vnni
#define LODE_TARGET "avx2,fma,f16c,avxvnni"
#elif defined(LODE_AVX2)
#define LODE_LEVEL avx2
#define LODE_TARGET "avx2,fma,f16c"
#else
#define LODE_LEVEL plain
#endif

#define LODE_PRAGMA(text) _Pragma(#text)
#define LODE_EXPANDED_PRAGMA(text) LODE_PRAGMA(text)

#if !defined(LODE_TARGET)
#define LODE_PUSH_TARGET
#define LODE_POP_TARGET
#elif defined(__clang__)
#define LODE_PUSH_TARGET \
  LODE_EXPANDED_PRAGMA(  \
      clang attribute push(__attribute__((target(LODE_TARGET))), apply_to = function))
#define LODE_POP_TARGET LODE_PRAGMA(clang attribute pop)
#else
#define LODE_PUSH_TARGET LODE_PRAGMA(GCC push_options) LODE_EXPANDED_PRAGMA(GCC target(LODE_TARGET))
#define LODE_POP_TARGET LODE_PRAGMA(GCC pop_options)
#endif

// The pragma stands last, since GCC 16 drops what follows a change of target in the same macro.
#define LODE_BEGIN_KERNELS          \
  namespace lode::cpu::LODE_LEVEL { \
  LODE_PUSH_TARGET
#define LODE_END_KERNELS \
  }                      \
  LODE_POP_TARGET

#define LODE_INLINE [[gnu::always_inline]] inline
/// Precedes a loop over registers.
#define LODE_UNROLL LODE_PRAGMA(GCC unroll 16)

LODE_BEGIN_KERNELS

kernel::Pack pack;
kernel::Multiply multiply_integers;
kernel::Multiply multiply_floats;
kernel::MultiplyExpert multiply_expert;
kernel::GateGroup gate_group;
kernel::Round round;
kernel::Normalise normalise;
kernel::ApplyGate apply_gate;
kernel::AddScaled add_scaled;
kernel::Convolve convolve;
kernel::Recur recur;
kernel::StoreCell store_cell;
kernel::Widen widen;
kernel::Attend attend;

/// Writes the weights of one row of a quantised matrix, or of any other type, as float32.
void widen_row(const Matrix& matrix, int row, float* out);

LODE_END_KERNELS
