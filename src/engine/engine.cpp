#include "engine/engine.hpp"

#include "base/error.hpp"
#include "engine/image_reader.hpp"
#include "engine/loading.hpp"
#include "engine/request_check.hpp"
#include "engine/residence.hpp"
#include "text/chat_template.hpp"
#include "text/grammar/token_index.hpp"
#include "text/tokenizer.hpp"

namespace lode {
namespace {

/// A model without a template that Lode can use still completes raw text, so the failure is kept
/// for whoever asks for it.
class OptionalTemplate {
 public:
  OptionalTemplate(const Gguf& file, const Tokenizer& tokenizer) {
    try {
      template_.emplace(file, tokenizer);
    } catch (const InputError& error) {
      problem_ = error.what();
    }
  }

  const ChatTemplate& get() const {
    if (!template_) throw InputError(problem_);
    return *template_;
  }

 private:
  std::optional<ChatTemplate> template_;
  std::string problem_;
};

/// What the file recommends, and Qwen's advice for thinking where it is silent.
Sampling file_sampling(const Metadata& metadata) {
  Sampling sampling;
  sampling.temperature = static_cast<float>(metadata.real("general.sampling.temp", 1));
  sampling.top_k = static_cast<int>(metadata.integer("general.sampling.top_k", 20));
  sampling.top_p = static_cast<float>(metadata.real("general.sampling.top_p", 0.95));
  sampling.min_p = static_cast<float>(metadata.real("general.sampling.min_p", 0));
  return sampling;
}

}  // namespace

struct Engine::Parts {
  Parts(const std::filesystem::path& file, const EngineOptions& options,
        std::unique_ptr<Device> given)
      : model(open_model(file, options)),
        name(model.name()),
        tokenizer(model.file()),
        chat_template(model.file(), tokenizer),
        stop_tokens(tokenizer.stop_tokens().begin(), tokenizer.stop_tokens().end()),
        sampling(file_sampling(model.file().metadata())),
        device(given ? std::move(given) : open_device(options.device, options.threads)),
        images(model, options.max_image_tokens),
        residence(model, *device, options,
                  tokenizer.find_added("<|im_start|>").value_or(kNoToken)) {}

  Model model;
  std::string name;
  Tokenizer tokenizer;
  std::once_flag indexing;
  std::optional<grammar::TokenIndex> token_index;
  OptionalTemplate chat_template;
  std::vector<Token> stop_tokens;
  Sampling sampling;
  std::unique_ptr<Device> device;
  ImageReader images;
  Residence residence;
};

Engine::Engine(const std::filesystem::path& file, const EngineOptions& options)
    : Engine(file, options, nullptr) {}

Engine::Engine(const std::filesystem::path& file, const EngineOptions& options,
               std::unique_ptr<Device> device)
    : parts_(std::make_unique<Parts>(file, options, std::move(device))) {}

/// A thread that is stuck in a call to the device cannot be joined, and keeps what it uses.
Engine::~Engine() {
  if (health().hung()) std::ignore = parts_.release();
}

void Engine::load() { parts_->residence.use(); }

bool Engine::unload(std::chrono::duration<double> patience, const std::stop_token& cancel) {
  return parts_->residence.unload(patience, cancel);
}

bool Engine::reserve(size_t bytes, std::chrono::duration<double> patience,
                     const std::stop_token& cancel) {
  return parts_->residence.reserve(bytes, patience, cancel);
}

const DeviceHealth& Engine::health() const { return parts_->residence.health(); }

bool Engine::loaded() const { return parts_->residence.loaded(); }

Usage Engine::usage() const { return parts_->residence.usage(); }

ExpertMap Engine::expert_map() const { return parts_->residence.expert_map(); }

void Engine::check(const Request& request) const {
  check_request(request, model(), context_size());
}

Completion Engine::generate(const Request& request, const Listener& listener) {
  check(request);
  return parts_->residence.use()->generate(request, listener);
}

ConversationFile Engine::save_conversation(const std::filesystem::path& path, int label) {
  ConversationFile file;
  parts_->residence.lend_cache(
      [&](ConversationCache& cache) { file = lode::save_conversation(cache, path, label); });
  return file;
}

ConversationFile Engine::restore_conversation(const std::filesystem::path& path, int label) {
  ConversationFile file;
  parts_->residence.lend_cache([&](ConversationCache& cache) {
    file = lode::restore_conversation(cache, path, label, context_size());
  });
  return file;
}

const std::string& Engine::model_name() const { return parts_->name; }

int Engine::context_size() const { return parts_->residence.context(); }

int Engine::parallel() const { return parts_->residence.slots(); }

const Tokenizer& Engine::tokenizer() const { return parts_->tokenizer; }

const grammar::TokenIndex& Engine::token_index() const {
  std::call_once(parts_->indexing, [&] { parts_->token_index.emplace(tokenizer()); });
  return *parts_->token_index;
}

const ChatTemplate& Engine::chat_template() const { return parts_->chat_template.get(); }

ImageReader& Engine::images() const { return parts_->images; }

const std::vector<Token>& Engine::stop_tokens() const { return parts_->stop_tokens; }

Sampling Engine::default_sampling(bool thinking) const {
  Sampling sampling = parts_->sampling;
  const bool is_qwen = parts_->model.config().architecture.hybrid;
  if (is_qwen && !thinking) {
    // The files record only the advice for thinking; this is the model card's for the other case.
    sampling.temperature = 0.7F;
    sampling.top_p = 0.8F;
    sampling.presence_penalty = 1.5F;
  } else if (!is_qwen && !parts_->model.file().metadata().has("general.sampling.temp")) {
    sampling.temperature = 0.2F;  // small models ramble at more
  }
  return sampling;
}

const Model& Engine::model() const { return parts_->model; }

const Device& Engine::device() const { return *parts_->device; }

void Engine::start_profile() { parts_->residence.use()->start_profile(); }

Profile Engine::finish_profile() { return parts_->residence.use()->finish_profile(); }

}  // namespace lode
