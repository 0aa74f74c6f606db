#pragma once

#include <windows.h>

namespace lode::os {

// A Descriptor holds a handle as a number, which Windows promises to fit in 32 bits.

inline int to_number(HANDLE handle) { return handle == nullptr ? -1 : HandleToLong(handle); }

inline HANDLE to_handle(int number) { return LongToHandle(number); }

/// Like Linux, Lode lets others read, write, rename and delete a file that it has open.
inline constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

}  // namespace lode::os
