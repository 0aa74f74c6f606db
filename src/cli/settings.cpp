#include "cli/settings.hpp"

#include "base/file.hpp"
#include "cli/model_choice.hpp"
#include "engine/repeat_index.hpp"
#include "ops/batch.hpp"

namespace lode::cli {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxStreams = 256;
constexpr int kMaxTokens = 1 << 24;
constexpr int kMaxExperts = 1 << 24;
constexpr float kMostGib = kMostMib >> 10;
constexpr float kMaxPenalty = 100;

/// A number of tokens, in which "k" stands for 1024.
int parse_token_count(const std::string& text) {
  const int unit = text.ends_with('k') || text.ends_with('K') ? 1024 : 1;
  const std::string digits = text.substr(0, text.size() - (unit > 1 ? 1 : 0));
  return parse_number(digits, 1, kMaxTokens / unit) * unit;
}

Option token_count(std::string name, std::string help, int& target) {
  return {std::move(name), "N", std::move(help),
          [&target](const std::string& text) { target = parse_token_count(text); }};
}

Option mebibytes(std::string name, std::string help, std::optional<size_t>& target, int least) {
  return {std::move(name), "N", std::move(help), [&target, least](const std::string& text) {
            target = static_cast<size_t>(parse_number(text, least, kMostMib)) << 20;
          }};
}

std::vector<Option> offload_options(OffloadOptions& target) {
  return {
      mebibytes("--vram-limit-mib",
                "The most VRAM to use, the driver's context included (default: what is free)",
                target.vram_limit, 1),
      mebibytes(
          "--vram-reserve-mib",
          "VRAM to leave free (default: 512 if experts are offloaded without a limit, else 0)",
          target.vram_reserve, 0),
      {"--expert-cache", "N|auto",
       "Offload the experts, and keep N of them in VRAM, or at least one layer's (default: auto, "
       "as many as fit)",
       [&target](const std::string& text) {
         target.cache_experts.reset();
         if (text != "auto") target.cache_experts = parse_number(text, 0, kMaxExperts);
       }},
      {"--kv-resident", "N",
       "With offloaded experts, keep the KV of only N tokens in VRAM and the rest in RAM; 0 keeps "
       "all there (default: what takes a quarter of the spare VRAM, and at least 32k)",
       [&target](const std::string& text) {
         target.kv_resident = text == "0" ? 0 : parse_token_count(text);
       }},
      {"--resident-budget-gib", "X",
       "RAM for offloaded experts; the others are read from the disk (default: enough for all, if "
       "that leaves 4.5 GiB)",
       [&target](const std::string& text) {
         target.ram_bytes = static_cast<size_t>(parse_number(text, 0.0F, kMostGib) * 0x1p30);
       }},
      flag("--mmap-experts", "Leave offloaded experts to the system's file cache", target.mmap),
      number("--pcie-frac", "F",
             "The share of missed experts that the GPU fetches; the CPU computes the others "
             "(default: by their measured speeds)",
             target.pcie_share, 0.0F, 1.0F)};
}

std::vector<Option> grouped(const std::string& group, std::vector<Option> options) {
  for (Option& option : options) option.group = group;
  return options;
}

}  // namespace

std::filesystem::path ModelSettings::path() const { return resolve_model(model); }

Option model_argument(std::string& target) {
  return option("MODEL", "MODEL",
                "A GGUF file (any shard), a folder with one model, or a name as for `pull`",
                target);
}

std::vector<Option> engine_options(EngineOptions& target) {
  DraftOptions& drafting = target.drafting;
  return grouped(
      "Model options",
      join(
          {{choice<DeviceKind>(
                "--device",
                {{"auto", DeviceKind::kAuto},
                 {"gpu", DeviceKind::kGpu},
                 {"cpu", DeviceKind::kCpu},
                 {"reference", DeviceKind::kReference}},
                "Where to compute; the reference is slow, plain float32 (default: the "
                "GPU if there is one)",
                target.device),
            number("--threads", "N", "CPU threads for arithmetic (default: one a core)",
                   target.threads, 1, kMaxThreads),
            token_count("--max-context",
                        "Tokens in a conversation, such as 64k (default: the model's limit, halved "
                        "until it takes at most half of the spare memory)",
                        target.max_context),
            token_count(
                "--prefill",
                "Tokens in a pass over a prompt, rounded up to a multiple of 64 (default: what "
                "suits the device)",
                target.prefill),
            choice<KvType>(
                "--kv", {{"fp16", kKvFp16}, {"int8", kKvInt8}, {"k8v4", kKvK8V4}, {"q4_0", kKvQ4}},
                "The precision of the KV cache (default: fp16)", target.kv),
            option("--mtp", "FILE|FOLDER|off",
                   "The draft layer (default: the model's own, or an mtp*.gguf beside it)",
                   target.mtp),
            option("--mmproj", "FILE|off",
                   "The vision tower, which reads images on the CPU (default: an mmproj*.gguf "
                   "beside the model)",
                   target.mmproj),
            number(
                "--max-image-tokens", "N",
                "An image of more tokens, one for 32 x 32 pixels, is scaled down (default: 4096)",
                target.max_image_tokens, 64, 16384),
            number(
                "--spec", "N",
                "Rows in a verify window: the last token and N-1 drafts; 1 turns all drafting off "
                "(default: chosen in each round from measured cost and acceptance)",
                drafting.window, 1, kMaxWindow),
            number("--spec-min-p", "P",
                   "Drafts stop at the first that the draft layer thinks less likely than P "
                   "(default: 0)",
                   drafting.min_probability, 0.0F, 1.0F),
            number("--suffix-draft", "N",
                   "Also draft from an earlier repeat of the last N or more tokens; 0 is off "
                   "(default: 3)",
                   drafting.min_repeat, 0, RepeatIndex::kMaxLength)},
           offload_options(target.offload)}));
}

std::vector<Option> model_options(ModelSettings& target) {
  return join({{model_argument(target.model).required()}, engine_options(target.engine)});
}

Option parallel_option(std::string help, int& target) {
  return number("--parallel", "N", std::move(help), target, 1, kMaxStreams);
}

std::vector<Option> serving_options(EngineOptions& target) {
  target.parallel = 0;
  target.cache.ram_mib.reset();
  return {parallel_option("Requests that are decoded together; others wait (default: up to 8, as "
                          "memory allows)",
                          target.parallel),
          number("--conversation-cache-mib", "N",
                 "RAM for conversations; 0 turns the whole cache off (default: half of the spare "
                 "RAM, up to 8192)",
                 target.cache.ram_mib, 0, kMostMib)};
}

Option window_option(int& target) {
  return number("--window", "N",
                "Feed N tokens at a time through the decode path (default: the prompt path)",
                target, 1, kMaxWindow);
}

Option image_option(std::string help, std::vector<ImageFile>& target) {
  return {.name = "--image",
          .value = "FILE",
          .help = std::move(help),
          .set =
              [&target](const std::string& path) {
                target.push_back({path, std::make_shared<std::string>(read_file(path))});
              },
          .is_repeatable = true};
}

Sampling SamplingSettings::over(Sampling defaults) const {
  if (temperature == 0) defaults.presence_penalty = 0;  // greedy means the model's own best token
  defaults.temperature = temperature.value_or(defaults.temperature);
  defaults.top_k = top_k.value_or(defaults.top_k);
  defaults.top_p = top_p.value_or(defaults.top_p);
  defaults.min_p = min_p.value_or(defaults.min_p);
  defaults.presence_penalty = presence_penalty.value_or(defaults.presence_penalty);
  defaults.frequency_penalty = frequency_penalty.value_or(defaults.frequency_penalty);
  defaults.repetition_penalty = repetition_penalty.value_or(defaults.repetition_penalty);
  defaults.seed = seed;
  return defaults;
}

std::vector<Option> sampling_options(SamplingSettings& target) {
  return grouped(
      "Sampling options",
      {number("--temperature", "T", "0 always picks the likeliest token", target.temperature, 0.0F),
       number("--top-k", "K", "Keep the K likeliest tokens; 0 keeps all", target.top_k, 0),
       number("--top-p", "P", "Of those, keep the fewest that hold P of their probability",
              target.top_p, 0.0F, 1.0F),
       number("--min-p", "P", "Of those, keep the ones at least P times as likely as the best",
              target.min_p, 0.0F, 1.0F),
       number("--presence-penalty", "X",
              "Lower the logit of each of the answer's last 64 tokens by X",
              target.presence_penalty, -kMaxPenalty, kMaxPenalty),
       number("--frequency-penalty", "X", "The same, for each time that the token occurs in them",
              target.frequency_penalty, -kMaxPenalty, kMaxPenalty),
       number("--repetition-penalty", "X",
              "Divide those tokens' positive logits by X, and multiply their negative ones",
              target.repetition_penalty, 1 / kMaxPenalty, kMaxPenalty),
       number("--seed", "N", "The same seed gives the same answer (default: random)", target.seed,
              uint64_t{0})});
}

}  // namespace lode::cli
