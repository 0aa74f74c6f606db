#include "cli/connect/clients.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/disk.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/platform.hpp"
#include "text/json.hpp"

namespace lode::cli {
namespace {

namespace fs = std::filesystem;

// The server takes any name, so a fixed one stays right when it serves another model.
const std::string kModel = R"("lode")";
const std::string kChatRoute = "/v1/chat/completions";
const std::string kKeyVariable = "Set LODE_API_KEY to the server's key wherever you start it.";

std::string quote_text(std::string_view text) { return '"' + escape_json(text) + '"'; }
std::string api_url(const Connection& server) { return quote_text(server.url + "/v1"); }
/// For a client that insists on one.
std::string some_key(const Connection& server) { return server.key.empty() ? "none" : server.key; }

/// Clients keep this much of the context free for the answer.
int output_limit(const Connection& server) { return std::min(server.context / 4, 32'000); }

Client claude_code(const Connection& server) {
  return {"Claude Code",
          "/v1/messages",
          base_folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json",
          {{{"env", "ANTHROPIC_BASE_URL"}, quote_text(server.url)},
           {{"env", "ANTHROPIC_AUTH_TOKEN"}, quote_text(some_key(server))},
           {{"env", "ANTHROPIC_MODEL"}, kModel},
           {{"env", "ANTHROPIC_DEFAULT_OPUS_MODEL"}, kModel},
           {{"env", "ANTHROPIC_DEFAULT_SONNET_MODEL"}, kModel},
           {{"env", "ANTHROPIC_DEFAULT_HAIKU_MODEL"}, kModel},
           {{"env", "CLAUDE_CODE_MAX_CONTEXT_TOKENS"}, quote_text(std::to_string(server.context))}},
          ""};
}

Client codex(const Connection& server) {
  Client client{"Codex",
                "/v1/responses",
                base_folder("CODEX_HOME", ".codex") / "config.toml",
                {{{"model"}, kModel},
                 {{"model_provider"}, R"("lode")"},
                 {{"model_context_window"}, std::to_string(server.context)},
                 {{"model_providers", "lode", "name"}, R"("Lode")"},
                 {{"model_providers", "lode", "base_url"}, api_url(server)},
                 {{"model_providers", "lode", "wire_api"}, R"("responses")"}},
                ""};
  if (!server.key.empty()) {
    client.settings.push_back({{"model_providers", "lode", "env_key"}, R"("LODE_API_KEY")"});
    client.instructions = kKeyVariable;
  }
  return client;
}

Client opencode(const Connection& server) {
  const fs::path commented =
      base_folder("XDG_CONFIG_HOME", ".config") / "opencode" / "opencode.jsonc";
  Client client{
      "OpenCode",
      kChatRoute,
      is_there(commented) ? commented : fs::path(commented).replace_extension("json"),
      {{{"model"}, R"("lode/lode")"},
       {{"provider", "lode", "name"}, R"("Lode")"},
       {{"provider", "lode", "npm"}, R"("@ai-sdk/openai-compatible")"},
       {{"provider", "lode", "options", "baseURL"}, api_url(server)},
       {{"provider", "lode", "models", "lode", "limit"},
        fmt::format(R"({{"context": {}, "output": {}}})", server.context, output_limit(server))},
       {{"provider", "lode", "models", "lode", "attachment"}, fmt::to_string(server.reads_images)},
       {{"provider", "lode", "models", "lode", "modalities"},
        fmt::format(R"({{"input": ["text"{}], "output": ["text"]}})",
                    server.reads_images ? R"(, "image")" : "")}},
      ""};
  if (!server.key.empty()) {
    client.settings.push_back(
        {{"provider", "lode", "options", "apiKey"}, R"("{env:LODE_API_KEY}")"});
    client.instructions = kKeyVariable;
  }
  return client;
}

Client zed(const Connection& server) {
  const std::string models = fmt::format(
      R"([{{"name": {}, "display_name": "Lode", "max_tokens": {}, "max_output_tokens": {},
            "capabilities": {{"tools": true, "images": {}, "parallel_tool_calls": true,
                              "prompt_cache_key": false, "interleaved_reasoning": true}}}}])",
      kModel, server.context, output_limit(server), server.reads_images);
  const fs::path settings = kOnWindows ? base_folder("APPDATA", "AppData/Roaming") / "Zed"
                                       : base_folder("XDG_CONFIG_HOME", ".config") / "zed";
  return {"Zed",
          kChatRoute,
          settings / "settings.json",
          {{{"language_models", "openai_compatible", "lode", "api_url"}, api_url(server)},
           {{"language_models", "openai_compatible", "lode", "available_models"}, models},
           {{"agent", "default_model", "provider"}, R"("lode")"},
           {{"agent", "default_model", "model"}, kModel}},
          fmt::format("In Zed's agent settings, enter {} as the API key of the provider 'lode'.",
                      server.key.empty() ? "any word" : "the server's key")};
}

Client cline(const Connection& server) {
  return {"Cline",
          kChatRoute,
          "",
          {},
          fmt::format("Enter these in Cline's settings:\n"
                      "  API Provider         OpenAI Compatible\n"
                      "  Base URL             {}/v1\n"
                      "  API Key              {}\n"
                      "  Model ID             lode\n"
                      "  Context Window Size  {}\n"
                      "  Max Output Tokens    {}\n"
                      "  Supports Images      {}",
                      server.url, some_key(server), server.context, output_limit(server),
                      server.reads_images ? "on" : "off")};
}

Client open_webui(const Connection& server) {
  return {"Open WebUI",
          kChatRoute,
          "",
          {},
          fmt::format("Add an OpenAI connection under Admin Settings, Connections:\n"
                      "  URL  {}/v1\n"
                      "  Key  {}\n"
                      "In a container, Open WebUI reaches that address only with --network=host.",
                      server.url, some_key(server))};
}

struct Entry {
  std::string_view name;
  Client (*describe)(const Connection&);
};

constexpr auto kClients = std::to_array<Entry>({{"claude-code", claude_code},
                                                {"codex", codex},
                                                {"opencode", opencode},
                                                {"cline", cline},
                                                {"zed", zed},
                                                {"open-webui", open_webui}});

}  // namespace

std::vector<std::string> client_names() {
  std::vector<std::string> names;
  names.reserve(kClients.size());
  for (const Entry& entry : kClients) names.emplace_back(entry.name);
  return names;
}

Client describe_client(size_t index, const Connection& connection) {
  return kClients.at(index).describe(connection);
}

std::string configured(const Client& client, std::string text) {
  const auto set = client.file.extension() == ".toml" ? set_in_toml : set_in_json;
  for (const Setting& setting : client.settings) text = set(std::move(text), setting);
  return text;
}

}  // namespace lode::cli
