#include "base/sha256.hpp"

#include <windows.h>
// bcrypt.h needs windows.h before it.
#include <bcrypt.h>

#include <algorithm>

#include "base/error.hpp"

namespace lode {
namespace {

void check(NTSTATUS status) {
  if (status < 0) fail("Windows cannot compute SHA-256: status {:#x}", static_cast<ULONG>(status));
}

BCRYPT_HASH_HANDLE start_hash() {
  static BCRYPT_ALG_HANDLE algorithm = [] {
    BCRYPT_ALG_HANDLE opened = nullptr;
    check(BCryptOpenAlgorithmProvider(&opened, BCRYPT_SHA256_ALGORITHM, nullptr, 0));
    return opened;
  }();
  BCRYPT_HASH_HANDLE hash = nullptr;
  check(BCryptCreateHash(algorithm, &hash, nullptr, 0, nullptr, 0, 0));
  return hash;
}

}  // namespace

Sha256::Sha256() : context_(start_hash(), BCryptDestroyHash) {}

void Sha256::add(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto count = static_cast<ULONG>(std::min<size_t>(bytes.size(), MAXLONG));
    auto* data = reinterpret_cast<UCHAR*>(const_cast<std::byte*>(bytes.data()));
    check(BCryptHashData(context_.get(), data, count, 0));
    bytes = bytes.subspan(count);
  }
}

Sha256::Digest Sha256::digest() {
  Digest bytes{};
  check(BCryptFinishHash(context_.get(), bytes.data(), bytes.size(), 0));
  return bytes;
}

}  // namespace lode
