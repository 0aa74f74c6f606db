#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace lode {

/// The hash of bytes that come in pieces.
class Sha256 {
 public:
  Sha256();
  Sha256(const Sha256&) = delete;
  Sha256& operator=(const Sha256&) = delete;

  void add(std::span<const std::byte> bytes);
  /// In lower-case hexadecimal. Call it once.
  std::string finish();

 private:
  using Digest = std::array<unsigned char, 32>;

  Digest digest();

  std::shared_ptr<void> context_;  // OpenSSL's, or Windows' own
};

std::string sha256(std::span<const std::byte> bytes);
std::string sha256(std::string_view text);

}  // namespace lode
