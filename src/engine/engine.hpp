// A model that answers requests.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "engine/conversation_file.hpp"
#include "engine/options.hpp"
#include "engine/request.hpp"

namespace lode {

class ChatTemplate;
class Device;
class DeviceHealth;
class ImageReader;
class Model;
class Tokenizer;
struct ExpertMap;
struct Profile;
struct Usage;

/// Every function may be called from any thread.
class Engine {
 public:
  /// Checks the model in `file` (any shard of a split one) and plans its memory. No weight is read
  /// yet, so that a bad request can be refused at once.
  Engine(const std::filesystem::path& file, const EngineOptions& options);
  /// On `device`, whatever the options name.
  Engine(const std::filesystem::path& file, const EngineOptions& options,
         std::unique_ptr<Device> device);
  ~Engine();

  /// Loads the weights, showing progress on standard error. Otherwise the first request does.
  void load();
  /// Frees the device's memory, and keeps the conversations in the cache. False, and does nothing,
  /// if a request is still in progress after `patience`, or when `cancel` comes.
  bool unload(std::chrono::duration<double> patience = {}, const std::stop_token& cancel = {});
  /// Leaves so many bytes of a card free from now on, with fewer experts on it if need be; 0 gives
  /// them back. New requests wait meanwhile. A model that cannot make do is only unloaded, and so
  /// is one on the CPU. False, and does nothing, as `unload` is.
  bool reserve(size_t bytes, std::chrono::duration<double> patience = {},
               const std::stop_token& cancel = {});
  bool loaded() const;
  const DeviceHealth& health() const;
  Usage usage() const;
  /// Empty while the model is unloaded.
  ExpertMap expert_map() const;

  /// Throws the InputError that `generate` would, so that a caller can refuse before it replies.
  void check(const Request& request) const;
  /// Returns when the request has finished. Up to EngineOptions::parallel requests are decoded
  /// together, and others wait their turn.
  Completion generate(const Request& request, const Listener& listener = {});

  // See conversation_file.hpp. These throw a BusyError while a request is in progress.
  ConversationFile save_conversation(const std::filesystem::path& path, int label = 0);
  ConversationFile restore_conversation(const std::filesystem::path& path, int label = 0);

  /// The model's own name for itself, or else its file's.
  const std::string& model_name() const;
  /// The most tokens that a prompt may have. A prompt and its answer have at most one more.
  int context_size() const;
  /// How many requests are decoded together.
  int parallel() const;
  const Tokenizer& tokenizer() const;
  /// For a Request::constraint. The first call builds it.
  const grammar::TokenIndex& token_index() const;
  /// Throws an InputError if the model has none.
  const ChatTemplate& chat_template() const;
  ImageReader& images() const;
  /// The tokens that end an answer.
  const std::vector<Token>& stop_tokens() const;
  /// What the model's makers recommend, with thinking on or off.
  Sampling default_sampling(bool thinking) const;

  const Model& model() const;
  const Device& device() const;
  /// Times each stage of the passes that follow, which slows them.
  void start_profile();
  Profile finish_profile();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lode
