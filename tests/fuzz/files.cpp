// Model files and saved conversations.
#include <algorithm>
#include <fstream>

#include "base/error.hpp"
#include "base/sha256.hpp"
#include "cpu/device.hpp"
#include "engine/engine.hpp"
#include "formats/safetensors.hpp"
#include "fuzz/target.hpp"
#include "model/logits.hpp"
#include "support/folders.hpp"
#include "text/tokenizer.hpp"

namespace lode::fuzz {
namespace {

namespace fs = std::filesystem;
using test::Arch;

/// Unlike write_file, it does not wait for the disk.
fs::path put(const fs::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

/// An input is a header, and zeros follow it. A model that opens must also run.
class GgufTarget final : public Target {
 public:
  std::vector<std::string> seeds() override {
    std::vector<std::string> headers;
    for (const Arch arch : {Arch::kQwen4Exp, Arch::kQwen35Moe, Arch::kQwen35, Arch::kLlama}) {
      test::TinyFile file = least_model(arch).main_file();
      file.metadata.erase("tokenizer.chat_template");
      const Gguf model(file.write(folder_ / "seed.gguf"));
      const auto first = std::ranges::min_element(model.tensors(), {}, &Tensor::offset);
      headers.push_back(read_file(model.path()).substr(0, first->offset));
    }
    return headers;
  }

  void feed(std::string_view input) override {
    const fs::path path = put(folder_ / "model.gguf", input);
    resize_file(path, input.size() + kDataBytes);
    const Model model(path);
    const Tokenizer tokenizer(model.file());
    require(tokenizer.decode(tokenizer.encode("a é")).size() < kDataBytes, "text stays short");

    const std::vector<Token> tokens(3);
    const Demand demand = logit_demand(tokens.size());
    if (model.plan(*device_, demand).working_bytes > kMostWorkingBytes) return;
    Runner runner(model, *device_, demand);
    all_logits(runner, tokens, {.window = 2});
  }

 private:
  static constexpr size_t kDataBytes = 4 << 20;
  static constexpr size_t kMostWorkingBytes = 256 << 20;

  test::TempFolder folder_;
  std::unique_ptr<Device> device_ = cpu::open_cpu(1);
};

class SafetensorsTarget final : public Target {
 public:
  std::vector<std::string> seeds() override {
    return {R"({"__metadata__":{"format":"pt"},"a":{"dtype":"BF16","shape":[2,3],)"
            R"("data_offsets":[0,12]},"b":{"dtype":"F32","shape":[],"data_offsets":[12,16]},)"
            R"("c":{"dtype":"I64","shape":[0,7],"data_offsets":[16,16]}})"};
  }

  /// The input is tried as a whole file, and as the header of one.
  void feed(std::string_view input) override {
    const auto open = [&](const std::string& bytes) {
      put(folder_ / "model.safetensors", bytes);
      const Safetensors file(folder_.path());
      for (const auto& [name, tensor] : file.tensors()) sha256(tensor.data);
    };
    const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{input.size()});
    if (!input.starts_with('{')) return open(std::string(input));
    open(std::string(length.begin(), length.end()).append(input).append(16, '\1'));
  }

 private:
  test::TempFolder folder_;
};

/// An input replaces the head and the tokens of a saved conversation. It gets right checksums,
/// which would otherwise stop every input.
class ConversationTarget final : public Target {
 public:
  ConversationTarget()
      : engine_(least_model(Arch::kQwen35).write(folder_.path()),
                {.device = DeviceKind::kCpu,
                 .threads = 1,
                 .max_context = 512,
                 .mtp = "off",
                 .mmproj = "off",
                 .drafting = {},
                 .cache = {.ram_mib = 8, .folder = {}},
                 .offload = {}}) {
    request_.prompt.assign(40, 'a');
    request_.max_tokens = 2;
    engine_.generate(request_);
    const size_t tokens = engine_.save_conversation(folder_ / "seed").tokens;
    const std::string saved = read_file(folder_ / "seed");
    const size_t head = saved.find('\n') + 1 + 2 * kDigits;
    const size_t ids = head + kHeadBytes + kDigits;
    before_ = saved.substr(0, head);
    seed_ = saved.substr(head, kHeadBytes) + saved.substr(ids, tokens * sizeof(Token));
    after_ = saved.substr(ids + tokens * sizeof(Token) + kDigits);
  }

  std::vector<std::string> seeds() override { return {seed_}; }

  void feed(std::string_view input) override {
    const std::string_view head = input.substr(0, kHeadBytes);
    const std::string_view ids = input.substr(head.size());
    const std::string file =
        fmt::format("{}{}{}{}{}{}", before_, head, sha256(head), ids, sha256(ids), after_);
    engine_.restore_conversation(put(folder_ / "input", file));
    require(engine_.generate(request_).tokens.size() == 2, "the engine still answers");
  }

 private:
  static constexpr size_t kDigits = 64;
  static constexpr size_t kHeadBytes = 12;

  test::TempFolder folder_;
  Engine engine_;
  Request request_;
  std::string before_, seed_, after_;
};

}  // namespace

std::unique_ptr<Target> model_file() { return std::make_unique<GgufTarget>(); }
std::unique_ptr<Target> safetensors() { return std::make_unique<SafetensorsTarget>(); }
std::unique_ptr<Target> conversation() { return std::make_unique<ConversationTarget>(); }

}  // namespace lode::fuzz
