// The bodies of requests, in each protocol.
#include <nlohmann/json.hpp>

#include "engine/engine.hpp"
#include "fuzz/target.hpp"
#include "server/errors.hpp"
#include "server/routes.hpp"
#include "support/folders.hpp"

namespace lode::fuzz {
namespace {

class Discarder final : public Responder {
 public:
  void send(std::string /*body*/, std::string_view /*content_type*/) override {}
  void begin_events(std::string /*heartbeat*/) override {}
  void write(std::string /*events*/) override {}
};

/// The first byte chooses the route. The client has already gone, so that no time goes into
/// answers.
class RequestTarget final : public Target {
 public:
  std::vector<std::string> seeds() override {
    return {
        R"(0{"messages":[{"role":"system","content":"a"},{"role":"user","content":[{"type":"text",)"
        R"("text":"b"}]},{"role":"assistant","reasoning_content":"r","content":null,"tool_calls":[)"
        R"({"id":"1","type":"function","function":{"name":"f","arguments":"{\"x\":1}"}}]},{"role":)"
        R"("tool","tool_call_id":"1","content":"c"}],"tools":[{"type":"function","function":{"name":)"
        R"("f","strict":true,"parameters":{"type":"object"}}}],"tool_choice":"required","stream":true})",
        R"(0{"messages":[{"role":"user","content":"a"}],"temperature":0.5,"top_k":3,"top_p":0.5,)"
        R"("seed":1,"logit_bias":{"5":-100},"stop":["x"],"max_tokens":9,"logprobs":true,)"
        R"("top_logprobs":2,"reasoning_effort":"low","reasoning_budget_tokens":4,"penalty_last_n":-1,)"
        R"("chat_template_kwargs":{"enable_thinking":false},"strata_prefix":{"messages":1},)"
        R"("response_format":{"type":"json_schema","json_schema":{"schema":{"type":"null"}}}})",
        R"(1{"system":[{"type":"text","text":"a"}],"max_tokens":9,"thinking":{"type":"enabled",)"
        R"("budget_tokens":4},"messages":[{"role":"user","content":"b"},{"role":"assistant","content":[)"
        R"({"type":"thinking","thinking":"t"},{"type":"tool_use","id":"1","name":"f","input":{}}]},)"
        R"({"role":"user","content":[{"type":"tool_result","tool_use_id":"1","is_error":true,)"
        R"("content":[{"type":"text","text":"c"}]}]}],"tools":[{"name":"f","input_schema":{}}],)"
        R"("tool_choice":{"type":"auto"},"stop_sequences":["x"]})",
        R"(2{"instructions":"a","input":[{"role":"user","content":[{"type":"input_text","text":"b"}]},)"
        R"({"type":"reasoning","summary":[]},{"type":"function_call","call_id":"1","name":"f",)"
        R"("namespace":"n","arguments":"{}"},{"type":"function_call_output","call_id":"1","output":"c"},)"
        R"({"type":"custom_tool_call","call_id":"2","name":"p","input":"d"},{"type":)"
        R"("custom_tool_call_output","call_id":"2","output":"e"}],"tools":[{"type":"namespace","name":"n",)"
        R"("tools":[{"type":"function","name":"f","parameters":{}}]},{"type":"custom","name":"p"}],)"
        R"("reasoning":{"effort":"high"},"text":{"format":{"type":"text"}},"stream":true})",
        R"(3{"prompt":[1,2,3],"stop_token_ids":[4],"logit_bias":[[5,false]],"n_predict":-1})"};
  }

  void feed(std::string_view input) override {
    constexpr std::array kHandlers = {post_chat_completions, post_messages, post_responses,
                                      post_completions};
    if (input.empty()) return;
    const Json body = parse_json(input.substr(1), "the body");
    std::stop_source gone;
    gone.request_stop();
    HttpRequest request;
    request.cancel = gone.get_token();
    Discarder responder;
    try {
      kHandlers[input[0] & 3]({request, Field(body), responder, engine_, {}, activity_, order_});
    } catch (const HttpError& error) {
      if (error.status() == 400) throw InputError(error.what());
      require(error.status() == 503, error.what());
    }
  }

 private:
  static EngineOptions options() {
    EngineOptions options;
    options.device = DeviceKind::kCpu;
    options.threads = 1;
    options.max_context = 4096;
    return options;
  }

  test::TempFolder folder_;
  Engine engine_{least_model(test::Arch::kQwen35).write(folder_.path()), options()};
  Activity activity_;
  ToolOrder order_;
};

}  // namespace

std::unique_ptr<Target> request() { return std::make_unique<RequestTarget>(); }

}  // namespace lode::fuzz
