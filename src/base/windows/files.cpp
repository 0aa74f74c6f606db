// Files that are read or written at an offset are opened for overlapped calls, since Windows would
// otherwise let only one thread at a time use them.
#include <fmt/core.h>
#include <windows.h>
#include <winioctl.h>

#include <algorithm>

#include "base/disk.hpp"
#include "base/os.hpp"
#include "base/windows/handle.hpp"

namespace lode::os {
namespace {

namespace fs = std::filesystem;

// Errors that MinGW's headers lack.
constexpr DWORD kDirectoryNotSupported = 336;
constexpr DWORD kDiskQuotaExceeded = 1295;

/// What one call moves at most: a multiple of any sector, that fits 32 bits.
DWORD portion(size_t bytes) { return static_cast<DWORD>(std::min(bytes, size_t{1} << 30)); }

/// Closes a handle that is of no use, and fails for this reason.
int give_up(HANDLE handle, DWORD reason) {
  CloseHandle(handle);
  SetLastError(reason);
  return -1;
}

/// Waits for the overlapped call that `start` makes, and returns how many bytes it has moved.
int64_t complete(int file, uint64_t offset, const auto& start) {
  OVERLAPPED request{};
  request.Offset = static_cast<DWORD>(offset);
  request.OffsetHigh = static_cast<DWORD>(offset >> 32);
  request.hEvent = CreateEventW(nullptr, TRUE, FALSE, nullptr);
  if (request.hEvent == nullptr) return -1;
  DWORD count = 0;
  const bool started = start(&request) || GetLastError() == ERROR_IO_PENDING;
  const bool done = started && GetOverlappedResult(to_handle(file), &request, &count, TRUE);
  if (!done && GetLastError() != ERROR_HANDLE_EOF) return give_up(request.hEvent, GetLastError());
  CloseHandle(request.hEvent);
  return count;
}

HANDLE create_file(const fs::path& path, Access access) {
  const auto create = [&](DWORD rights, DWORD creation, DWORD flags) {
    return CreateFileW(path.c_str(), rights, kShareAll, nullptr, creation, flags, nullptr);
  };
  switch (access) {
    case Access::kStream:
      return create(GENERIC_READ, OPEN_EXISTING, 0);
    case Access::kRead:
      return create(GENERIC_READ, OPEN_EXISTING, FILE_FLAG_OVERLAPPED);
    case Access::kCreate:
      return create(GENERIC_WRITE, CREATE_ALWAYS, FILE_FLAG_OVERLAPPED);
    default:
      return create(GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS,
                    FILE_FLAG_OVERLAPPED | FILE_FLAG_OPEN_REPARSE_POINT);
  }
}

/// Or else a write far into the file would first fill all before it with zeros. FAT has no holes.
void allow_holes(int file) {
  complete(file, 0, [&](OVERLAPPED* request) {
    return DeviceIoControl(to_handle(file), FSCTL_SET_SPARSE, nullptr, 0, nullptr, 0, nullptr,
                           request);
  });
}

bool is_folder(const fs::path& path) {
  const DWORD attributes = GetFileAttributesW(path.c_str());
  return attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
}

}  // namespace

bool means_full_disk(const std::error_code& error) {
  return error.value() == ERROR_DISK_FULL || error.value() == ERROR_HANDLE_DISK_FULL ||
         error.value() == kDiskQuotaExceeded;
}

int open_file(const fs::path& path, Access access) {
  HANDLE handle = create_file(path, access);
  if (handle == INVALID_HANDLE_VALUE) {
    const DWORD reason = GetLastError();
    SetLastError(is_folder(path) ? kDirectoryNotSupported : reason);
    return -1;
  }
  // A name such as "con.part" stands for a device, in any folder.
  const bool writes = access == Access::kCreate || access == Access::kUpdate;
  if (writes && GetFileType(handle) != FILE_TYPE_DISK) return give_up(handle, ERROR_INVALID_NAME);
  if (access == Access::kUpdate) allow_holes(to_number(handle));
  return to_number(handle);
}

int reopen_direct(int file) {
  return to_number(ReOpenFile(to_handle(file), GENERIC_READ, kShareAll,
                              FILE_FLAG_OVERLAPPED | FILE_FLAG_NO_BUFFERING));
}

// A Descriptor may close on the way out of a call that has failed, whose reason must last.
void close_file(int file) { give_up(to_handle(file), GetLastError()); }

int64_t regular_size(int file) {
  LARGE_INTEGER size{};
  const bool regular = GetFileType(to_handle(file)) == FILE_TYPE_DISK;
  return regular && GetFileSizeEx(to_handle(file), &size) ? size.QuadPart : -1;
}

int64_t read_next(int file, std::span<std::byte> out) {
  DWORD count = 0;
  if (ReadFile(to_handle(file), out.data(), portion(out.size()), &count, nullptr)) return count;
  return GetLastError() == ERROR_BROKEN_PIPE ? 0 : -1;
}

int64_t read_at(int file, uint64_t offset, std::span<std::byte> out) {
  return complete(file, offset, [&](OVERLAPPED* request) {
    return ReadFile(to_handle(file), out.data(), portion(out.size()), nullptr, request);
  });
}

int64_t write_at(int file, uint64_t offset, std::span<const std::byte> bytes) {
  return complete(file, offset, [&](OVERLAPPED* request) {
    return WriteFile(to_handle(file), bytes.data(), portion(bytes.size()), nullptr, request);
  });
}

bool resize(int file, uint64_t size) {
  FILE_END_OF_FILE_INFO end{};
  end.EndOfFile.QuadPart = static_cast<LONGLONG>(size);
  return SetFileInformationByHandle(to_handle(file), FileEndOfFileInfo, &end, sizeof end);
}

bool sync(int file) { return FlushFileBuffers(to_handle(file)); }

// It fails while `to` is open, as it often is for a moment in a virus scanner.
bool replace(const fs::path& from, const fs::path& to) {
  constexpr DWORD kLongestPauseMs = 512;
  for (DWORD pause = 1;; pause *= 2) {
    if (MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING)) return true;
    const DWORD reason = GetLastError();
    const bool in_use = reason == ERROR_ACCESS_DENIED || reason == ERROR_SHARING_VIOLATION;
    if (!in_use || pause > kLongestPauseMs) return false;
    Sleep(pause);
  }
}

// The list has one entry, and takes none from the parent. SetNamedSecurityInfo would also visit
// every file of a folder.
bool restrict_to_owner(const fs::path& path) {
  constexpr size_t kSidBytes = SECURITY_MAX_SID_SIZE;
  alignas(TOKEN_USER) std::byte user[sizeof(TOKEN_USER) + kSidBytes];
  alignas(DWORD) std::byte entries[sizeof(ACL) + sizeof(ACCESS_ALLOWED_ACE) + kSidBytes];
  HANDLE token = nullptr;
  if (!OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token)) return false;
  const Descriptor closes_token(to_number(token));
  DWORD size = 0;
  if (!GetTokenInformation(token, TokenUser, user, sizeof user, &size)) return false;

  PSID owner = reinterpret_cast<TOKEN_USER*>(user)->User.Sid;
  auto* list = reinterpret_cast<ACL*>(entries);
  const DWORD heirs = is_folder(path) ? OBJECT_INHERIT_ACE | CONTAINER_INHERIT_ACE : 0;
  SECURITY_DESCRIPTOR security;
  return InitializeAcl(list, sizeof entries, ACL_REVISION) &&
         AddAccessAllowedAceEx(list, ACL_REVISION, heirs, FILE_ALL_ACCESS, owner) &&
         InitializeSecurityDescriptor(&security, SECURITY_DESCRIPTOR_REVISION) &&
         SetSecurityDescriptorDacl(&security, TRUE, list, FALSE) &&
         SetSecurityDescriptorControl(&security, SE_DACL_PROTECTED, SE_DACL_PROTECTED) &&
         SetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, &security);
}

// Windows locks no folders. The lock is an event that is named after the folder's identity: it
// exists for as long as a process has it open, and leaves nothing on the disk.
int lock_folder(const fs::path& folder, bool& busy) {
  HANDLE opened = CreateFileW(folder.c_str(), 0, kShareAll, nullptr, OPEN_EXISTING,
                              FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (opened == INVALID_HANDLE_VALUE) return -1;
  BY_HANDLE_FILE_INFORMATION facts{};
  if (!GetFileInformationByHandle(opened, &facts)) return give_up(opened, GetLastError());
  CloseHandle(opened);

  const std::string name = fmt::format(R"(Global\lode-{}-{}-{})", facts.dwVolumeSerialNumber,
                                       facts.nFileIndexHigh, facts.nFileIndexLow);
  SetLastError(ERROR_SUCCESS);
  HANDLE event = CreateEventA(nullptr, FALSE, FALSE, name.c_str());
  const DWORD outcome = GetLastError();
  busy = outcome == ERROR_ALREADY_EXISTS || outcome == ERROR_ACCESS_DENIED;  // another user's
  return busy && event != nullptr ? give_up(event, outcome) : to_number(event);
}

// Windows reads ahead only where it sees a pattern, and starts to write within a second.
void expect_random_reads(int /*file*/) {}
void write_back(int /*file*/, uint64_t /*offset*/, uint64_t /*count*/) {}

void prefetch(std::span<const std::byte> mapped) {
  WIN32_MEMORY_RANGE_ENTRY range{const_cast<std::byte*>(mapped.data()), mapped.size()};
  PrefetchVirtualMemory(GetCurrentProcess(), 1, &range, 0);
}

// Unlocking pages that are not locked takes them out of the working set.
void release(std::span<const std::byte> mapped) {
  VirtualUnlock(const_cast<std::byte*>(mapped.data()), mapped.size());
}

const std::byte* map_file(int file, size_t size) {
  HANDLE mapping = CreateFileMappingW(to_handle(file), nullptr, PAGE_READONLY, 0, 0, nullptr);
  if (mapping == nullptr) return nullptr;
  const Descriptor closes_mapping(to_number(mapping));  // the view keeps it alive
  return static_cast<const std::byte*>(MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, size));
}

void unmap_file(std::span<const std::byte> mapped) { UnmapViewOfFile(mapped.data()); }

void on_lost_page(void (*handler)(const std::byte* address)) {
  static decltype(handler) told = nullptr;
  told = handler;
  AddVectoredExceptionHandler(FALSE, [](EXCEPTION_POINTERS* exception) -> LONG {
    const EXCEPTION_RECORD& fault = *exception->ExceptionRecord;
    if (fault.ExceptionCode == EXCEPTION_IN_PAGE_ERROR) {
      told(reinterpret_cast<const std::byte*>(fault.ExceptionInformation[1]));
    }
    return EXCEPTION_CONTINUE_SEARCH;
  });
}

}  // namespace lode::os

uint64_t lode::allocated_bytes(const std::filesystem::path& path) {
  DWORD high = 0;
  SetLastError(ERROR_SUCCESS);
  const DWORD low = GetCompressedFileSizeW(path.c_str(), &high);
  if (low == INVALID_FILE_SIZE && GetLastError() != ERROR_SUCCESS) return 0;
  return uint64_t{high} << 32 | low;
}
