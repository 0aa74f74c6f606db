#include "base/sha256.hpp"

#include <openssl/evp.h>

#include "base/error.hpp"

namespace lode {
namespace {

EVP_MD_CTX* state(const std::shared_ptr<void>& context) {
  return static_cast<EVP_MD_CTX*>(context.get());
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!context_ || EVP_DigestInit_ex(state(context_), EVP_sha256(), nullptr) != 1) {
    fail("OpenSSL cannot compute SHA-256: check its configuration");
  }
}

void Sha256::add(std::span<const std::byte> bytes) {
  EVP_DigestUpdate(state(context_), bytes.data(), bytes.size());
}

Sha256::Digest Sha256::digest() {
  Digest bytes{};
  EVP_DigestFinal_ex(state(context_), bytes.data(), nullptr);
  return bytes;
}

}  // namespace lode
