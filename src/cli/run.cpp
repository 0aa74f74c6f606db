#include <iostream>
#include <memory>

#include "base/line_editor.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "base/terminal.hpp"
#include "cli/settings.hpp"
#include "cli/token_ids.hpp"
#include "engine/engine.hpp"
#include "engine/image_reader.hpp"
#include "text/chat_template.hpp"
#include "text/reply_parser.hpp"
#include "text/tokenizer.hpp"

namespace lode::cli {
namespace {

/// Writes a reply as it comes: the thinking to standard error, and the answer to standard output.
class ReplyPrinter {
 public:
  explicit ReplyPrinter(ReplyFormat format) : parser_(std::move(format)) {}

  void push(std::string_view piece) { print(parser_.push(piece)); }

  Message finish() {
    print(parser_.finish());
    if (reply_.content.empty() && !reply_.reasoning.empty()) std::cerr << '\n';
    write_output("\n");
    return reply_;
  }

 private:
  void print(const std::vector<Delta>& deltas) {
    for (const Delta& delta : deltas) {
      if (delta.kind == Delta::Kind::kThinking) {
        std::cerr << printable(delta.text);
        reply_.reasoning += delta.text;
        continue;
      }
      if (reply_.content.empty() && !reply_.reasoning.empty()) std::cerr << "\n\n";
      write_output(output_is_terminal() ? printable(delta.text) : delta.text);
      reply_.content += delta.text;
    }
  }

  ReplyParser parser_;
  Message reply_{.role = Role::kAssistant};
};

void log_speed(const Completion& completion) {
  const Timings& timings = completion.timings;
  std::string line =
      fmt::format("{} prompt tokens in {:.2f} s; {} generated", timings.prompt_tokens,
                  timings.prompt_seconds, completion.tokens.size());
  if (completion.tokens.size() > 1) {
    line +=
        fmt::format(" at {:.1f} a second", (completion.tokens.size() - 1) / timings.decode_seconds);
  }
  if (timings.drafted > 0) {
    line += fmt::format("; {} of {} drafts accepted", timings.drafts_accepted, timings.drafted);
  }
  if (completion.finish == Finish::kLength) line += "; stopped at the limit";
  if (completion.finish == Finish::kCancelled) line += "; interrupted";
  log_line(line);
}

struct Run {
  ModelSettings model;
  SamplingSettings sampling;
  std::optional<std::string> prompt;
  std::filesystem::path tokens;
  std::vector<ImageFile> images;
  std::string system;
  std::optional<Effort> effort;
  int max_tokens = 0;
  bool raw = false;
  bool print_ids = false;

  void run() {
    if (prompt && !tokens.empty()) fail<UsageError>("give a PROMPT or --tokens, but not both");
    const std::vector<Token> ids = tokens.empty() ? std::vector<Token>() : read_ids(tokens);
    if (!prompt && ids.empty() && (raw || !input_is_terminal())) prompt = read_input();
    if (prompt && prompt->empty()) fail<UsageError>("the prompt is empty: give it as PROMPT");

    // A chat whose template drops earlier thinking resumes from before the last answer.
    if (!prompt && ids.empty()) model.engine.cache.ram_mib.reset();
    Engine engine(model.path(), model.engine);
    Chat chat{.effort = effort};
    if (!system.empty()) chat.messages.push_back({.role = Role::kSystem, .content = system});
    if (!ids.empty() || raw) {
      complete(engine, ids.empty() ? engine.tokenizer().encode(*prompt) : ids, images,
               {.raw = true});
    } else if (prompt) {
      answer(engine, chat, *prompt);
    } else {
      converse(engine, chat);
    }
  }

  void converse(Engine& engine, const Chat& start) const {
    engine.images().added_tokens(images);  // for its refusals
    engine.load();
    log_line("Ctrl-C stops an answer, /clear starts a new chat, and Ctrl-D or /quit ends it.");
    const Interruptions interruptions;
    LineEditor editor;
    Chat chat = start;
    while (true) {
      std::cerr << '\n';
      const std::string message = editor.read().value_or("/quit");
      const std::string_view command = trimmed(message);
      if (command == "/quit") return;
      if (command == "/clear") chat = start;
      if (command == "/clear" || command.empty()) continue;
      try {
        chat = answer(engine, chat, message);
      } catch (const InputError& error) {
        log_warning("{}", error.what());
      }
    }
  }

  /// Returns the chat with the question and its answer.
  Chat answer(Engine& engine, Chat chat, const std::string& question) const {
    const bool first = chat.messages.empty() || chat.messages.back().role == Role::kSystem;
    chat.messages.push_back({.role = Role::kUser, .content = question});
    if (first) chat.messages.back().images = images;
    const Prompt rendered = engine.chat_template().render(chat);
    chat.messages.push_back(complete(engine, engine.tokenizer().encode(rendered.text),
                                     chat.images(), {.thinking = rendered.thinking}));
    return chat;
  }

  Message complete(Engine& engine, std::vector<Token> ids, std::span<const ImageFile> files,
                   const ReplyFormat& format) const {
    std::vector<PlacedImage> placed = engine.images().add(files, ids);
    const Request request{
        .prompt = std::move(ids),
        .sampling = sampling.over(engine.default_sampling(format.thinking || format.raw)),
        .max_tokens = max_tokens,
        .stop_tokens = engine.stop_tokens(),
        .images = std::move(placed)};
    engine.check(request);
    engine.load();

    ReplyPrinter printer(format);
    std::optional<Progress> progress(std::in_place, "Reading", request.prompt.size(), "tokens");
    int processed = 0;
    Listener listener;
    listener.on_progress = [&](const PromptProgress& now) {
      progress->advance(now.processed - std::exchange(processed, now.processed));
      if (now.processed == now.total) progress.reset();
      return !Interruptions::take();
    };
    listener.on_token = [&, separator = ""](Token token) mutable {
      if (print_ids) {
        write_output(std::exchange(separator, " ") + std::to_string(token));
      } else {
        printer.push(engine.tokenizer().piece(token));
      }
      return !Interruptions::take();
    };
    const Completion completion = engine.generate(request, listener);
    progress.reset();
    Message reply = printer.finish();
    log_speed(completion);
    return reply;
  }
};

}  // namespace

Command run_command() {
  const auto self = std::make_shared<Run>();
  Run& run = *self;
  return {
      .name = "run",
      .summary = "Write one answer, or chat in the terminal when there is no prompt",
      .options = join(
          {model_options(run.model),
           {Option{"PROMPT", "TEXT", "The question (default: standard input)",
                   [&run](const std::string& text) { run.prompt = text; }},
            number("-n,--max-tokens", "N",
                   "The most tokens to generate (default: the context's rest)", run.max_tokens, 1),
            image_option("A PNG, JPEG, WebP or GIF to show before the first question, or with "
                         "--raw or --tokens at the next <|image_pad|>; may be repeated",
                         run.images),
            option("--system", "TEXT", "A system message", run.system),
            choice<std::optional<Effort>>(
                "--effort",
                {{"off", Effort::kOff},
                 {"low", Effort::kLow},
                 {"medium", Effort::kMedium},
                 {"high", Effort::kHigh}},
                "How hard to think, which goes to standard error (default: as the template says)",
                run.effort),
            flag("--raw", "Continue the prompt as it is, without the chat template", run.raw),
            option("--tokens", "FILE", "The prompt as ids separated by white space", run.tokens),
            flag("--print-ids", "Print the generated ids on one line, and no text", run.print_ids)},
           sampling_options(run.sampling)}),
      .run = [self] { self->run(); }};
}

}  // namespace lode::cli
