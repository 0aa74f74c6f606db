#include "server/choice_writer.hpp"

#include <nlohmann/json.hpp>

namespace lode {
namespace {

Json finish_reason(Ending ending) {
  if (ending == Ending::kOpen) return nullptr;
  if (ending == Ending::kToolCalls) return "tool_calls";
  return ending == Ending::kLimit ? "length" : "stop";
}

Json usage(const Reply& reply) {
  return {{"prompt_tokens", reply.prompt_tokens},
          {"completion_tokens", reply.output_tokens},
          {"total_tokens", reply.prompt_tokens + reply.output_tokens},
          {"prompt_tokens_details", {{"cached_tokens", reply.timings.cached_tokens}}},
          {"completion_tokens_details", {{"reasoning_tokens", reply.thinking_tokens}}}};
}

}  // namespace

ChoiceWriter::ChoiceWriter(Names names, const Field& body)
    : names_(std::move(names)),
      include_usage_(body["stream_options"]["include_usage"].flag_or(false)) {}

Json ChoiceWriter::envelope(const Reply& reply, const std::string& object, Json choice) const {
  choice["index"] = 0;
  choice.emplace("logprobs", nullptr);
  choice["finish_reason"] = finish_reason(reply.ending);
  return {{"id", names_.id_prefix + reply.id},
          {"object", object},
          {"created", reply.created},
          {"model", reply.model},
          {"choices", Json::array({std::move(choice)})}};
}

Json ChoiceWriter::whole(const Reply& reply) const {
  Json body = envelope(reply, names_.whole, whole_choice(reply));
  body["usage"] = usage(reply);
  add_extras(body, reply);
  return body;
}

std::string ChoiceWriter::chunk(const Reply& reply, Json choice) const {
  return data_event(envelope(reply, names_.chunk, std::move(choice)));
}

std::string ChoiceWriter::progress(const Reply& reply, const PromptProgress& progress) {
  Json body = envelope(reply, names_.chunk, empty_choice());
  body["prompt_progress"] = to_json(progress);
  return data_event(body);
}

std::string ChoiceWriter::end(const Reply& reply) {
  Json body = envelope(reply, names_.chunk, empty_choice());
  add_extras(body, reply);
  std::string events;
  if (include_usage_) {  // Only a client that asks expects a chunk without a choice
    events = data_event(body);
    body["choices"] = Json::array();
  }
  body["usage"] = usage(reply);
  return events + data_event(body) + "data: [DONE]\n\n";
}

std::string ChoiceWriter::fail(const Reply& /*reply*/, const HttpError& error) {
  return data_event(error.to_json());
}

}  // namespace lode
