// packaging/windows/lode.manifest makes UTF-8 the encoding of every narrow string: the arguments,
// the environment, and the calls whose names end in A.
#include "base/system.hpp"

#include <fmt/core.h>
#include <windows.h>
// These need windows.h before them.
#include <regstr.h>
#include <setupapi.h>
#include <winioctl.h>

#include <array>

#include "base/file.hpp"
#include "base/os.hpp"
#include "base/windows/handle.hpp"

namespace lode {

std::error_code os::last_error() {
  return {static_cast<int>(GetLastError()), std::system_category()};
}

int os::process_id() { return static_cast<int>(GetCurrentProcessId()); }

// Only from Windows' own folder: never a file that happens to lie beside a download.
void* os::load_library(const std::string& name) {
  return LoadLibraryExA(name.c_str(), nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32);
}

void* os::find_symbol(void* library, const char* symbol) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), symbol));
}

std::FILE* os::start_command(const char* command) {
  // The shell looks for the program in the current folder first, so that must be Windows' own.
  // NOLINTNEXTLINE(bugprone-command-processor): no text from outside is part of it
  return _popen(fmt::format("cd /d %SystemRoot% && {} 2>NUL <NUL", command).c_str(), "r");
}

bool is_on_hard_disk(const std::filesystem::path& path) {
  std::array<wchar_t, MAX_PATH> mount{};
  std::array<wchar_t, MAX_PATH> name{};
  if (!GetVolumePathNameW(absolute(path).c_str(), mount.data(), MAX_PATH) ||
      !GetVolumeNameForVolumeMountPointW(mount.data(), name.data(), MAX_PATH)) {
    return false;
  }
  std::wstring device = name.data();
  device.pop_back();  // with its backslash, it would name the top folder
  const Descriptor volume(os::to_number(
      CreateFileW(device.c_str(), 0, os::kShareAll, nullptr, OPEN_EXISTING, 0, nullptr)));

  STORAGE_PROPERTY_QUERY query{};
  query.PropertyId = StorageDeviceSeekPenaltyProperty;
  query.QueryType = PropertyStandardQuery;
  DEVICE_SEEK_PENALTY_DESCRIPTOR answer{};
  DWORD size = 0;
  return volume.number() >= 0 &&
         DeviceIoControl(os::to_handle(volume.number()), IOCTL_STORAGE_QUERY_PROPERTY, &query,
                         sizeof query, &answer, sizeof answer, &size, nullptr) &&
         answer.IncursSeekPenalty;
}

bool has_nvidia_card() {
  HDEVINFO devices =
      SetupDiGetClassDevsA(nullptr, "PCI", nullptr, DIGCF_ALLCLASSES | DIGCF_PRESENT);
  if (devices == INVALID_HANDLE_VALUE) return false;
  SP_DEVINFO_DATA device{};
  device.cbSize = sizeof device;
  bool found = false;
  for (DWORD index = 0; !found && SetupDiEnumDeviceInfo(devices, index, &device); ++index) {
    std::string names(REGSTR_VAL_MAX_HCID_LEN, '\0');
    found = SetupDiGetDeviceRegistryPropertyA(devices, &device, SPDRP_COMPATIBLEIDS, nullptr,
                                              reinterpret_cast<BYTE*>(names.data()), names.size(),
                                              nullptr) &&
            names.contains("VEN_10DE&CC_03");  // NVIDIA's, and a display
  }
  SetupDiDestroyDeviceInfoList(devices);
  return found;
}

}  // namespace lode
