#include "formats/gguf_header.hpp"

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/error.hpp"
#include "base/portable.hpp"
#include "formats/gguf_layout.hpp"
#include "formats/types/trellis.hpp"

namespace lode::gguf {
namespace {

// Far above any real model's needs. They keep a corrupt count in a huge file from costing seconds
// and gigabytes.
constexpr uint64_t kMostHeaderBytes = 128 << 20;
constexpr uint64_t kMostEntries = 1 << 16;  // keys or tensors
constexpr uint64_t kMostItems = 1 << 22;    // in all arrays together
constexpr uint32_t kMostDimensions = 4;

constexpr std::string_view kFp8Format = "strata.ple.format";
constexpr std::string_view kFp8Scale = "strata.ple.scale";

class Parser {
 public:
  explicit Parser(const MappedFile& file) : file_(file) {}

  Header parse(const Metadata* model) {
    check_signature();
    const uint64_t tensors = count("tensors", kMostEntries);
    const uint64_t keys = count("metadata keys", kMostEntries);
    Header header;
    for (uint64_t i = 0; i < keys; ++i) {
      auto key = next<std::string>();
      if (header.metadata.has(key)) corrupt(fmt::format("the key {} appears twice", quote(key)));
      header.metadata.set(std::move(key), value());
    }
    const Metadata& model_keys = model != nullptr ? *model : header.metadata;
    for (uint64_t i = 0; i < tensors; ++i) {
      Tensor& added = header.tensors.emplace_back(tensor());
      if (is_trellis(added.type)) check_trellis(added, model_keys);
      check_rows(added);
      if (added.type == WeightType::I8)
        added.fp8_scale = fp8_scale(header.metadata.has(kFp8Format) ? header.metadata : model_keys);
    }
    place(header.tensors,
          static_cast<uint64_t>(header.metadata.integer("general.alignment", kAlignment)));
    file_.release(file_.bytes().first(at_));
    return header;
  }

 private:
  [[noreturn]] void corrupt(std::string_view cause) const {
    reject("{} is corrupt: {}. Download or convert it again", file_.path().string(), cause);
  }

  [[noreturn]] void truncated(std::string_view what, uint64_t end) const {
    reject("{} is truncated: {} needs {} bytes, but the file has {}. Download it again",
           file_.path().string(), what, end, file_.size());
  }

  std::string_view take(uint64_t bytes) {
    if (bytes > kMostHeaderBytes - at_) {
      corrupt(fmt::format("its header claims a field of {} bytes at byte {}", bytes, at_));
    }
    if (at_ + bytes > file_.size()) truncated("its header", at_ + bytes);
    const auto* start = reinterpret_cast<const char*>(file_.bytes().data()) + at_;
    at_ += bytes;
    return {start, bytes};
  }

  template <class T>
  T next() {
    if constexpr (std::is_same_v<T, std::string>) {
      return std::string(take(next<uint64_t>()));
    } else {
      T number;
      take(sizeof number).copy(reinterpret_cast<char*>(&number), sizeof number);
      return number;
    }
  }

  uint64_t count(std::string_view what, uint64_t most) {
    const auto found = next<uint64_t>();
    if (found > most) corrupt(fmt::format("expected at most {} {}, found {}", most, what, found));
    return found;
  }

  void check_signature() {
    if (take(kMagic.size()) != kMagic) {
      reject(
          "{} is not a GGUF file: it does not start with \"GGUF\". Name a .gguf file, or make "
          "one from a Hugging Face checkpoint with `lode convert`",
          file_.path().string());
    }
    const auto version = next<uint32_t>();
    if (version != 2 && version != kVersion) {
      reject(
          "{}: expected little-endian GGUF version 2 or 3, found version {}. Download or "
          "convert the model again",
          file_.path().string(), version);
    }
  }

  MetadataValue value() {
    MetadataValue result;
    auto type = next<uint32_t>();
    result.is_array = type == kArrayType;
    if (result.is_array) type = next<uint32_t>();
    if (type == kArrayType || type > static_cast<uint32_t>(ValueType::kF64)) {
      corrupt(fmt::format("expected a metadata value type at byte {}, found {}", at_ - 4, type));
    }
    result.type = static_cast<ValueType>(type);
    const uint64_t length = result.is_array ? count("array items", items_left_) : 1;
    if (result.is_array) items_left_ -= length;
    with_stored_type(result.type, [&]<class Stored>(const Stored&) {
      ItemsOf<Stored> items;
      items.reserve(length);
      for (uint64_t i = 0; i < length; ++i) items.emplace_back(next<Stored>());
      result.items = std::move(items);
    });
    return result;
  }

  Tensor tensor() {
    Tensor result;
    result.file = &file_;
    result.name = next<std::string>();
    result.shape = shape(result.name);
    const auto id = next<uint32_t>();
    const auto type = weight_type_of_id(id);
    if (!type) {
      std::string known;
      for (const TypeInfo& info : expert_types()) known += fmt::format(" {}", info.name);
      reject("{}: tensor {} has the unknown type {}. Choose a quantisation that holds only:{}",
             file_.path().string(), quote(result.name), id, known);
    }
    result.type = *type;
    result.offset = next<uint64_t>();
    return result;
  }

  void check_rows(const Tensor& tensor) const {
    if (const TypeInfo& info = type_info(tensor.type); tensor.extent(0) % info.block_weights != 0) {
      corrupt(fmt::format("tensor {} has rows of {} weights, where {} needs a multiple of {}",
                          quote(tensor.name), tensor.extent(0), info.name, info.block_weights));
    }
  }

  /// ik_llama.cpp gives the same ids to other types.
  void check_trellis(const Tensor& tensor, const Metadata& keys) const {
    constexpr std::string_view kStateBits = "agention.trellis.state_bits";
    const std::string_view name = type_info(tensor.type).name;
    if (keys.integer(kStateBits, 0) != types::kTrellisStateBits) {
      reject(
          "{}: tensor {} has the type {}, which Lode reads as Gyro's {} only where {} is {}. Here "
          "it is {}, as in ik_llama.cpp's files: choose another quantisation",
          file_.path().string(), quote(tensor.name), static_cast<int>(tensor.type), name,
          kStateBits, types::kTrellisStateBits,
          keys.has(kStateBits) ? std::to_string(keys.integer(kStateBits)) : "missing");
    }
    if (!tensor.name.ends_with("_exps.weight")) {
      reject(
          "{}: tensor {} is {}, which Lode reads only in routed experts. Choose another "
          "quantisation",
          file_.path().string(), quote(tensor.name), name);
    }
  }

  /// GGUF has no FP8 type, so Strata stores its n-gram table as I8, with keys that say so.
  float fp8_scale(const Metadata& keys) const {
    if (!keys.has(kFp8Format)) return 0;
    if (keys.string(kFp8Format) != "f8_e4m3") {
      reject("{}: expected \"f8_e4m3\" as {}, found {}. Use another n-gram table",
             file_.path().string(), kFp8Format, quote(keys.string(kFp8Format)));
    }
    const auto scale = static_cast<float>(keys.real(kFp8Scale, 0));
    if (!std::isfinite(scale) || scale <= 0)
      corrupt(fmt::format("expected a positive {}, found {}", kFp8Scale, scale));
    return scale;
  }

  std::vector<int> shape(std::string_view name) {
    const auto dimensions = next<uint32_t>();
    if (dimensions > kMostDimensions) {
      corrupt(fmt::format("expected at most {} dimensions in tensor {}, found {}", kMostDimensions,
                          quote(name), dimensions));
    }
    std::vector<int> extents;
    uint64_t rows = 1;
    for (uint32_t i = 0; i < dimensions; ++i) {
      const auto extent = next<uint64_t>();
      // Rows fit an int, and a tensor's bytes fit 63 bits.
      const uint64_t most = i == 0 ? 1 << 28 : INT_MAX / rows;
      if (extent == 0 || extent > most) {
        corrupt(fmt::format("expected 1 to {} as dimension {} of tensor {}, found {}", most, i,
                            quote(name), extent));
      }
      if (i > 0) rows *= extent;
      extents.push_back(static_cast<int>(extent));
    }
    return extents;
  }

  /// Makes the offsets absolute, and checks that the tensors lie apart, inside the file.
  void place(std::vector<Tensor>& tensors, uint64_t alignment) const {
    if (!std::has_single_bit(alignment) || alignment < 8 || alignment > kMostHeaderBytes) {
      corrupt(
          fmt::format("expected an alignment that is a power of two from 8, found {}", alignment));
    }
    const uint64_t start = round_up(at_, alignment);
    std::ranges::stable_sort(tensors, {}, &Tensor::offset);
    uint64_t end = start;
    for (Tensor& tensor : tensors) {
      if (tensor.offset % alignment != 0 || tensor.offset > INT64_MAX ||
          start + tensor.offset < end) {
        corrupt(fmt::format("tensor {} has the offset {}, which is misaligned or inside another",
                            quote(tensor.name), tensor.offset));
      }
      tensor.offset += start;
      end = tensor.offset + tensor.bytes();
    }
    if (!tensors.empty() && end > file_.size()) truncated("its data", end);
  }

  const MappedFile& file_;
  uint64_t at_ = 0;
  uint64_t items_left_ = kMostItems;
};

}  // namespace

Header read_header(const MappedFile& file, const Metadata* model) {
  return Parser(file).parse(model);
}

}  // namespace lode::gguf
