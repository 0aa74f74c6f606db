// The handlers. server.cpp has their paths.
#pragma once

#include "server/activity.hpp"
#include "server/field.hpp"
#include "server/http.hpp"
#include "server/server.hpp"
#include "server/tool_order.hpp"

namespace lode {

/// One request, and what there is to answer it with.
struct Exchange {
  const HttpRequest& request;
  Field body;  ///< Of a POST, an object
  Responder& responder;

  Engine& engine;
  const ServerOptions& options;
  Activity& activity;
  ToolOrder& tool_order;

  void send(const Json& json) const { responder.send(dump_json(json), "application/json"); }
};

// chat_completions.cpp
void post_chat_completions(const Exchange& exchange);
void post_apply_template(const Exchange& exchange);

// completions.cpp
void post_completions(const Exchange& exchange);
void post_tokenize(const Exchange& exchange);
void post_detokenize(const Exchange& exchange);

// messages.cpp
void post_messages(const Exchange& exchange);
void post_count_tokens(const Exchange& exchange);

// responses.cpp
void post_responses(const Exchange& exchange);

// control.cpp
void post_load(const Exchange& exchange);
void post_unload(const Exchange& exchange);
void post_vram(const Exchange& exchange);
void post_slot(const Exchange& exchange);

// status.cpp
void get_health(const Exchange& exchange);
void get_models(const Exchange& exchange);
void get_model(const Exchange& exchange);
void get_props(const Exchange& exchange);
void get_slots(const Exchange& exchange);
void get_status(const Exchange& exchange);
void get_metrics(const Exchange& exchange);
void get_prometheus_metrics(const Exchange& exchange);

// web.cpp
void get_web_file(const Exchange& exchange);
void get_monitor(const Exchange& exchange);
/// What confines the page in a browser. Empty for any other path.
Headers page_headers(std::string_view path);

}  // namespace lode
