#include "formats/safetensors.hpp"

#include <charconv>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "formats/metadata.hpp"

namespace lode {
namespace {

constexpr uint64_t kMostHeaderBytes = 100'000'000;  // the format's own limit

[[noreturn]] void corrupt(const MappedFile& file, std::string_view cause) {
  reject("{} is truncated or corrupt: {}. Download it again", file.path().string(), cause);
}

/// The first number in a type's name is its bits: "BF16", "F8_E4M3". "BOOL" takes a byte.
uint64_t bits_of_type(std::string_view type) {
  uint8_t bits = 8;
  type.remove_prefix(std::min(type.find_first_of("123456789"), type.size()));
  std::from_chars(type.data(), type.data() + type.size(), bits);
  return bits;
}

SafeTensor parse_tensor(const MappedFile& file, const std::string& name,
                        const nlohmann::json& entry, std::span<const std::byte> data) {
  // The library would convert any number, also one that no integer can hold.
  const auto count = [&](const nlohmann::json& number) -> int64_t {
    if (!number.is_number_unsigned() || number.get<int64_t>() < 0) {
      corrupt(file, fmt::format("tensor {} has a size that is no whole number", quote(name)));
    }
    return number;
  };
  SafeTensor tensor{entry.at("dtype"), {}, {}};
  for (const auto& extent : entry.at("shape").get_ref<const nlohmann::json::array_t&>()) {
    tensor.shape.push_back(count(extent));
  }
  const uint64_t begin = count(entry.at("data_offsets").at(0));
  const uint64_t end = count(entry.at("data_offsets").at(1));
  if (begin > end || end > data.size()) {
    corrupt(file, fmt::format("tensor {} takes bytes {} to {} of the data, which has {}",
                              quote(name), begin, end, data.size()));
  }
  uint64_t bits = bits_of_type(tensor.type);
  bool overflow = false;
  for (const int64_t extent : tensor.shape) overflow |= __builtin_mul_overflow(bits, extent, &bits);
  if (overflow || bits != 8 * (end - begin)) {
    corrupt(file, fmt::format("the shape of tensor {} does not fit its {} bytes", quote(name),
                              end - begin));
  }
  tensor.data = data.subspan(begin, end - begin);
  return tensor;
}

}  // namespace

Safetensors::Safetensors(const std::filesystem::path& folder) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".safetensors") add_file(entry.path());
  }
  if (files_.empty()) {
    reject("expected a folder with .safetensors files at {}, found {}", folder.string(),
           error ? error.message() : "none in it");
  }
}

void Safetensors::add_file(const std::filesystem::path& path) {
  const MappedFile& file = *files_.emplace_back(std::make_unique<MappedFile>(path));
  uint64_t length = 0;
  if (file.size() < sizeof length) corrupt(file, fmt::format("it has {} bytes", file.size()));
  std::memcpy(&length, file.bytes().data(), sizeof length);
  const auto rest = file.bytes().subspan(sizeof length);
  if (length > std::min<uint64_t>(rest.size(), kMostHeaderBytes)) {
    corrupt(file, fmt::format("its header claims {} bytes, in a file of {}", length, file.size()));
  }
  try {
    const auto* text = reinterpret_cast<const char*>(rest.data());
    const auto header = nlohmann::json::parse(text, text + length);
    for (const auto& [name, entry] : header.get_ref<const nlohmann::json::object_t&>()) {
      if (name == "__metadata__") continue;
      if (!tensors_.emplace(name, parse_tensor(file, name, entry, rest.subspan(length))).second) {
        reject("tensor {} is in {} and in another file: keep one checkpoint in the folder",
               quote(name), path.string());
      }
    }
  } catch (const nlohmann::json::exception& error) {
    corrupt(file, error.what());
  }
}

void Safetensors::release() const {
  for (const auto& file : files_) file->release(file->bytes());
}

}  // namespace lode
