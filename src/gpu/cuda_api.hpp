// The part of the CUDA driver API that Lode calls, declared here so that the host code builds
// without the toolkit. Names and numbers are those of cuda.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/shared_library.hpp"

namespace lode::gpu::cuda {

using Result = int;
using Handle = void*;

inline constexpr Result kSuccess = 0;
inline constexpr Result kOutOfMemory = 2;
inline constexpr Result kNotReady = 600;

enum DeviceAttribute : int {
  kMultiprocessorCount = 16,
  kMemoryClockRate = 36,
  kGlobalMemoryBusWidth = 37,
  kL2CacheSize = 38,
  kComputeCapabilityMajor = 75,
  kComputeCapabilityMinor = 76,
  kCanUseHostPointerForRegisteredMem = 91,
  kMaxSharedMemoryPerBlockOptin = 97,
};

enum FunctionAttribute : int {
  kMaxDynamicSharedSizeBytes = 8,
  kPreferredSharedMemoryCarveout = 9,
};

inline constexpr int kProgrammaticStreamSerialization = 6;
inline constexpr int kCaptureModeThreadLocal = 1;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr int kUsualPriority = 0, kHighPriority = -1;
inline constexpr unsigned kHostAllocDeviceMap = 2;
inline constexpr unsigned kHostRegisterDeviceMap = 2;

struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<int, 3> grid, block;
  int shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

// clang-format off
#define LODE_CUDA_CALLS(X)                                                                      \
  X(init, "cuInit", unsigned)                                                                   \
  X(version, "cuDriverGetVersion", int*)                                                        \
  X(error_string, "cuGetErrorString", Result, const char**)                                     \
  X(device_get, "cuDeviceGet", int*, int)                                                       \
  X(device_name, "cuDeviceGetName", char*, int, int)                                            \
  X(device_attribute, "cuDeviceGetAttribute", int*, DeviceAttribute, int)                       \
  X(device_memory, "cuDeviceTotalMem_v2", size_t*, int)                                         \
  X(context_retain, "cuDevicePrimaryCtxRetain", Handle*, int)                                   \
  X(context_release, "cuDevicePrimaryCtxRelease_v2", int)                                       \
  X(context_set, "cuCtxSetCurrent", Handle)                                                     \
  X(module_load, "cuModuleLoadData", Handle*, const void*)                                      \
  X(module_unload, "cuModuleUnload", Handle)                                                    \
  X(function_count, "cuModuleGetFunctionCount", unsigned*, Handle)                              \
  X(module_functions, "cuModuleEnumerateFunctions", Handle*, unsigned, Handle)                  \
  X(function_name, "cuFuncGetName", const char**, Handle)                                       \
  X(function_load, "cuFuncLoad", Handle)                                                        \
  X(function_set, "cuFuncSetAttribute", Handle, FunctionAttribute, int)                         \
  X(memory_info, "cuMemGetInfo_v2", size_t*, size_t*)                                           \
  X(allocate, "cuMemAlloc_v2", void**, size_t)                                                  \
  X(free, "cuMemFree_v2", void*)                                                                \
  X(allocate_host, "cuMemHostAlloc", void**, size_t, unsigned)                                  \
  X(free_host, "cuMemFreeHost", void*)                                                          \
  X(pin, "cuMemHostRegister_v2", void*, size_t, unsigned)                                       \
  X(unpin, "cuMemHostUnregister", void*)                                                        \
  X(fill, "cuMemsetD8Async", void*, unsigned char, size_t, Handle)                              \
  X(upload, "cuMemcpyHtoDAsync_v2", void*, const void*, size_t, Handle)                         \
  X(download, "cuMemcpyDtoHAsync_v2", void*, const void*, size_t, Handle)                       \
  X(stream_create, "cuStreamCreateWithPriority", Handle*, unsigned, int)                        \
  X(stream_destroy, "cuStreamDestroy_v2", Handle)                                               \
  X(stream_synchronise, "cuStreamSynchronize", Handle)                                          \
  X(stream_query, "cuStreamQuery", Handle)                                                      \
  X(launch, "cuLaunchKernelEx", const LaunchConfig*, Handle, const void* const*, void**)        \
  X(capture_begin, "cuStreamBeginCapture_v2", Handle, int)                                      \
  X(capture_end, "cuStreamEndCapture", Handle, Handle*)                                         \
  X(graph_instantiate, "cuGraphInstantiateWithFlags", Handle*, Handle, unsigned long long)      \
  X(graph_destroy, "cuGraphDestroy", Handle)                                                    \
  X(graph_launch, "cuGraphLaunch", Handle, Handle)                                              \
  X(executable_destroy, "cuGraphExecDestroy", Handle)
// clang-format on

template <class... Parameters>
struct Call {
  Call(const SharedLibrary& library, const char* symbol)
      : name(symbol), function(library.function<Result(Parameters...)>(symbol)) {}

  const char* name;
  Result (*function)(Parameters...);
};

struct Api {
  SharedLibrary library;
#define LODE_MEMBER(member, symbol, ...) Call<__VA_ARGS__> member{library, symbol};
  LODE_CUDA_CALLS(LODE_MEMBER)
#undef LODE_MEMBER
};

}  // namespace lode::gpu::cuda
