// What the server says about itself, in the shapes that clients and monitors already read.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "engine/engine.hpp"
#include "engine/image_reader.hpp"
#include "server/routes.hpp"
#include "text/chat_template.hpp"

namespace lode {
namespace {

Json describe_model(const Exchange& exchange) {
  const int context = exchange.engine.context_size();
  Json inputs = Json::array({"text"});
  if (exchange.engine.images().available()) inputs.push_back("image");
  return {{"id", exchange.options.model_name},
          {"aliases", Json::array({exchange.options.model_name})},
          {"object", "model"},
          {"created", 0},
          {"owned_by", "lode"},
          {"max_model_len", context},
          {"meta", {{"n_ctx", context}}},
          {"status", {{"value", exchange.engine.loaded() ? "loaded" : "unloaded"}}},
          {"architecture", {{"input_modalities", std::move(inputs)}}}};
}

/// Empty for a model without one.
std::string template_source(const Engine& engine) {
  try {
    return engine.chat_template().source();
  } catch (const InputError&) {
    return "";
  }
}

struct Metric {
  const char* key;
  const char* vllm_name;  ///< Null where that server has none
  const char* llama_name;
  Json value;
};

std::vector<Metric> measure(const Exchange& exchange) {
  const Activity::Snapshot now = exchange.activity.snapshot();
  const size_t running = std::min<size_t>(now.current.size(), exchange.engine.parallel());
  const auto rate = [](int64_t tokens, double seconds) {
    return seconds > 0 ? static_cast<double>(tokens) / seconds : 0;
  };
  return {
      {"uptime_seconds", nullptr, nullptr, now.uptime_seconds},
      {"requests_running", "num_requests_running", "requests_processing", running},
      {"requests_waiting", "num_requests_waiting", "requests_deferred",
       now.current.size() - running},
      {"requests_total", "request_success_total", nullptr, now.requests},
      {"prompt_tokens_total", "prompt_tokens_total", nullptr,
       now.prompt_tokens + now.cached_tokens},
      {"cached_tokens_total", "prefix_cache_hits_total", nullptr, now.cached_tokens},
      {"read_tokens_total", nullptr, "prompt_tokens_total", now.prompt_tokens},
      {"generated_tokens_total", "generation_tokens_total", "tokens_predicted_total",
       now.output_tokens},
      {"prompt_seconds_total", nullptr, "prompt_seconds_total", now.prompt_seconds},
      {"decode_seconds_total", nullptr, "tokens_predicted_seconds_total", now.decode_seconds},
      {"prompt_per_second", nullptr, "prompt_tokens_seconds",
       rate(now.prompt_tokens, now.prompt_seconds)},
      {"decode_per_second", nullptr, "predicted_tokens_seconds",
       rate(now.output_tokens, now.decode_seconds)},
  };
}

void send_prometheus(const Exchange& exchange, std::string_view prefix,
                     const char* Metric::* naming) {
  std::string text;
  for (const Metric& metric : measure(exchange)) {
    if (!(metric.*naming)) continue;
    const std::string name = fmt::format("{}:{}", prefix, metric.*naming);
    text += fmt::format("# TYPE {0} {1}\n{0} {2}\n", name,
                        name.ends_with("_total") ? "counter" : "gauge", dump_json(metric.value));
  }
  exchange.responder.send(std::move(text), "text/plain; version=0.0.4");
}

}  // namespace

void get_health(const Exchange& exchange) {
  exchange.send({{"status", "ok"}, {"loaded", exchange.engine.loaded()}});
}

void get_models(const Exchange& exchange) {
  exchange.send({{"object", "list"}, {"data", Json::array({describe_model(exchange)})}});
}

void get_model(const Exchange& exchange) { exchange.send(describe_model(exchange)); }

void get_props(const Exchange& exchange) {
  const std::string source = template_source(exchange.engine);
  const bool tools = source.contains("<function=");
  exchange.send(
      {{"model_alias", exchange.options.model_name},
       {"default_generation_settings", {{"n_ctx", exchange.engine.context_size()}}},
       {"total_slots", exchange.engine.parallel()},
       {"is_sleeping", !exchange.engine.loaded()},
       {"modalities", {{"vision", exchange.engine.images().available()}, {"audio", false}}},
       {"chat_template", source},
       {"chat_template_caps",
        {{"supports_system_role", true},
         {"supports_tools", tools},
         {"supports_tool_calls", tools},
         {"supports_parallel_tool_calls", tools}}}});
}

void get_slots(const Exchange& exchange) {
  const std::vector<Activity::Work> current = exchange.activity.snapshot().current;
  Json slots = Json::array();
  for (int id = 0; id < exchange.engine.parallel(); ++id) {
    const bool busy = id < std::ssize(current);
    slots.push_back({{"id", id},
                     {"n_ctx", exchange.engine.context_size()},
                     {"is_processing", busy},
                     {"n_prompt_tokens", busy ? current[id].prompt_tokens : 0},
                     {"n_decoded", busy ? current[id].output_tokens : 0}});
  }
  exchange.send(slots);
}

void get_status(const Exchange& exchange) {
  Json requests = Json::array();
  for (const Activity::Work& work : exchange.activity.snapshot().current) {
    requests.push_back(
        {{"prompt_tokens", work.prompt_tokens}, {"generated_tokens", work.output_tokens}});
  }
  exchange.send({{"model", exchange.options.model_name},
                 {"loaded", exchange.engine.loaded()},
                 {"auto_load", true},
                 {"busy", !requests.empty()},
                 {"concurrency", {{"serving", exchange.engine.parallel()}}},
                 {"requests", requests}});
}

void get_metrics(const Exchange& exchange) {
  const std::string_view accept = exchange.request.header("accept");
  if (accept.contains("text/plain") && !accept.contains("application/json")) {
    return send_prometheus(exchange, "vllm", &Metric::vllm_name);
  }
  Json metrics;
  for (const Metric& metric : measure(exchange)) metrics[metric.key] = metric.value;
  exchange.send(metrics);
}

void get_prometheus_metrics(const Exchange& exchange) {
  send_prometheus(exchange, "llamacpp", &Metric::llama_name);
}

}  // namespace lode
