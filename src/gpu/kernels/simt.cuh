// The instructions that the kernels are written in, for NVIDIA cards of compute capability 8.0 and
// up. No other file names a CUDA built-in, so another target only has to supply these. The tests
// do, and run the kernels on the CPU.
#pragma once

#include "gpu/kernels/common.hpp"

#ifdef __CUDACC__

#define LODE_DEVICE __device__ __forceinline__

/// Opens the definition of the kernel that takes `Args`, with room for `blocks` on a
/// multiprocessor.
#define LODE_KERNEL(Args, threads, blocks)                      \
  extern "C" __global__ void __launch_bounds__(threads, blocks) \
      lode_##Args(const __grid_constant__ Args args)

namespace lode::gpu {

LODE_DEVICE int thread() { return threadIdx.x; }
LODE_DEVICE int threads() { return blockDim.x; }
LODE_DEVICE Extent block() { return {int(blockIdx.x), int(blockIdx.y), int(blockIdx.z)}; }
LODE_DEVICE Extent blocks() { return {int(gridDim.x), int(gridDim.y), int(gridDim.z)}; }

LODE_DEVICE uint8_t* shared_bytes() {
  extern __shared__ __align__(16) uint8_t bytes[];
  return bytes;
}

LODE_DEVICE uint32_t shared_address(const void* at) { return __cvta_generic_to_shared(at); }

LODE_DEVICE void sync_block() { __syncthreads(); }
/// The same, for warps that may reach it at different places in the code.
LODE_DEVICE void meet_block() { asm volatile("bar.sync 0;" ::: "memory"); }
LODE_DEVICE void sync_warp() { __syncwarp(); }

// Every lane of the warp takes part in these.
template <class T>
LODE_DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(~0U, value, lane);
}
template <class T>
LODE_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(~0U, value, mask);
}
/// From lane `member` of the caller's four.
LODE_DEVICE float shuffle_quad(float value, int member) {
  return __shfl_sync(~0U, value, member, 4);
}
LODE_DEVICE uint32_t warp_max(uint32_t value) { return __reduce_max_sync(~0U, value); }
LODE_DEVICE int warp_sum(int value) { return __reduce_add_sync(~0U, value); }
LODE_DEVICE bool any_lane(bool holds) { return __any_sync(~0U, holds) != 0; }

LODE_DEVICE int count_bits(uint32_t bits) { return __popc(bits); }
LODE_DEVICE uint32_t atomic_add(uint32_t* sum, uint32_t value) { return atomicAdd(sum, value); }

// The quick functions are within two units in the last place, and take subnormal numbers for 0.
LODE_DEVICE float quick_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
LODE_DEVICE float quick_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
LODE_DEVICE float quick_inverse_root(float x) {
  float result;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
LODE_DEVICE void sin_cos_pi(float x, float& sine, float& cosine) { sincospif(x, &sine, &cosine); }

/// Two values rounded to 16 bits, the first in the low half.
LODE_DEVICE uint32_t pack_bf16(float low, float high) {
  uint32_t result;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
}
LODE_DEVICE uint32_t pack_f16(float low, float high) {
  uint32_t result;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
}

/// Of two such words of bfloat16.
LODE_DEVICE uint32_t subtract_bf16(uint32_t from, uint32_t values) {
  uint32_t result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(values), "r"(0xBF80BF80), "r"(from));
  return result;
}

/// Of two words of binary16.
LODE_DEVICE uint32_t subtract_f16(uint32_t from, uint32_t values) {
  uint32_t result;
  asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(from), "r"(values));
  return result;
}

LODE_DEVICE uint64_t nanoseconds() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
  return time;
}

/// Lets the next kernel start, once every block has called this or ended.
LODE_DEVICE void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Returns when all earlier kernels have ended, and their writes are visible.
LODE_DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Has an address in global memory computed here, and not later where it is used.
template <class T>
LODE_DEVICE T* pinned(T* address) {
  asm volatile("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

/// Reads from the L2 cache, past whatever this multiprocessor has kept.
LODE_DEVICE Words4 load_fresh(const Words4* at) {
  const uint4 words = __ldcg(reinterpret_cast<const uint4*>(at));
  return {{words.x, words.y, words.z, words.w}};
}

/// Reads host memory past every cache of the card.
LODE_DEVICE Words4 load_from_host(const Words4* at) {
  return bits_as<Words4>(__ldcv(reinterpret_cast<const uint4*>(at)));
}

// These two order the other accesses of the thread, and of those that a barrier joins to it.
LODE_DEVICE uint32_t acquire_from_host(const uint32_t* at) {
  uint32_t value;
  asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(at) : "memory");
  return value;
}
LODE_DEVICE void release_to_host(uint32_t* at, uint32_t value) {
  asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(at), "r"(value) : "memory");
}

LODE_DEVICE uint64_t cache_policy(Reuse reuse) {
  uint64_t once, kept;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(once));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(kept));
  return reuse == Reuse::kNone ? once : kept;
}

/// With Reuse::kNone.
LODE_DEVICE Floats4 load_once(const Floats4* at) {
  return bits_as<Floats4>(__ldcs(reinterpret_cast<const float4*>(at)));
}
LODE_DEVICE void store_once(Floats4* at, Floats4 values) {
  __stcs(reinterpret_cast<float4*>(at), bits_as<float4>(values));
}

/// Starts to copy 16 aligned bytes from global to shared memory.
LODE_DEVICE void copy_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(to)),
               "l"(from)
               : "memory");
}
LODE_DEVICE void copy_async(void* to, const void* from, Reuse reuse) {
  // The mask changes no address. Without it, ptxas before 13.4 may leave part of the address in a
  // uniform register, which with a cache policy makes an illegal instruction.
  asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2;" ::"r"(
                   shared_address(to) & 0x7FFFFFFF),
               "l"(from), "l"(cache_policy(reuse))
               : "memory");
}
/// Makes a batch of the copies that this thread has started.
LODE_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
/// Waits for all of this thread's batches but the latest `Left`.
template <int Left>
LODE_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Left) : "memory");
}

// Hopper copies many chunks with one instruction, which for sm_120 would become a call into the
// driver. A gate in shared memory lets one such copy through at a time.
using Gate = uint64_t;

#if __CUDA_ARCH__ == 900

LODE_DEVICE constexpr bool copies_in_bulk() { return true; }

LODE_DEVICE void make_gate(Gate* gate) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(
                   shared_address(gate))
               : "memory");
}
/// With Reuse::kNone.
LODE_DEVICE void copy_bulk(void* to, const void* from, int bytes, Gate* gate) {
  asm volatile(
      "mbarrier.arrive.expect_tx.relaxed.cta.shared::cta.b64 _, [%3], %2;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(gate)), "l"(cache_policy(Reuse::kNone))
      : "memory");
}
/// Waits for the gate's latest copy, which `earlier` ones came before.
LODE_DEVICE void await_gate(Gate* gate, int earlier) {
  asm volatile(
      "{ .reg .pred open; again: mbarrier.try_wait.parity.shared::cta.b64 open, [%0], %1;"
      "@!open bra again; }" ::"r"(shared_address(gate)),
      "r"(earlier & 1)
      : "memory");
}

#else

LODE_DEVICE constexpr bool copies_in_bulk() { return false; }
LODE_DEVICE void make_gate(Gate* gate) {}
LODE_DEVICE void copy_bulk(void* to, const void* from, int bytes, Gate* gate) {}
LODE_DEVICE void await_gate(Gate* gate, int earlier) {}

#endif

/// Reads four tiles of 8 rows of 16 bytes from shared memory. Lane 8 i + r names row r of tile i,
/// and lane 4 g + t receives word t of each tile's row g.
LODE_DEVICE Words4 load_tiles(const void* row) {
  Words4 tiles;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])
               : "r"(shared_address(row))
               : "memory");
  return tiles;
}

/// The first two of those tiles.
LODE_DEVICE Words2 load_two_tiles(const void* row) {
  Words2 tiles;
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
               : "=r"(tiles[0]), "=r"(tiles[1])
               : "r"(shared_address(row))
               : "memory");
  return tiles;
}

/// Four tiles, with the 16-bit values of each transposed.
LODE_DEVICE Words4 load_transposed(const void* row) {
  Words4 tiles;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])
               : "r"(shared_address(row))
               : "memory");
  return tiles;
}

// c += a b on the tensor cores, for a tile of 16 rows and 8 columns. Lane 4 g + t holds, of c,
// columns 2t and 2t+1 of row g and then of row g+8. Each word of `a` and `b` holds the t-th piece
// of 16 bytes along the summed axis: `a` has rows g and g+8 in turn, and `b` column g.

LODE_DEVICE void mma_int8(Ints4& c, Words4 a, uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
LODE_DEVICE void mma_int8(Ints4& c, uint32_t a0, uint32_t a1, uint32_t b) {
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a0), "r"(a1), "r"(b));
}
LODE_DEVICE void mma_bf16(Floats4& c, Words4 a, uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
LODE_DEVICE void mma_f16(Floats4& c, Words4 a, uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace lode::gpu

#endif
