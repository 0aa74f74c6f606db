#include <algorithm>
#include <cmath>
#include <memory>

#include "base/log.hpp"
#include "base/terminal.hpp"
#include "cli/parser.hpp"
#include "cli/settings.hpp"
#include "cli/token_ids.hpp"
#include "engine/loading.hpp"
#include "model/logits.hpp"
#include "text/tokenizer.hpp"

namespace lode::cli {
namespace {

constexpr int kDefaultChunk = 2048;

struct Configuration {
  ModelSettings model;
  LogitOptions logits;

  std::vector<Option> options() {
    return join({model_options(model), {window_option(logits.window)}});
  }
};

/// Predicts a text token by token, and keeps the score.
class Predictor {
 public:
  Predictor(const Model& model, const Configuration& configuration, int chunk)
      : options_(configuration.logits),
        device_(open_device(configuration.model.engine.device, configuration.model.engine.threads)),
        runner_(load_model(model, *device_,
                           with_offload(logit_demand(chunk, configuration.model.engine.prefill),
                                        configuration.model.engine))),
        log_probabilities_(model.shape().vocabulary) {}

  void begin(std::span<const Token> tokens) {
    reader_.emplace(*runner_, tokens, options_);
    rows_ = {};
  }

  /// Scores the next row by the token that follows it, and returns its log-probabilities.
  std::span<const float> predict(Token actual) {
    if (rows_.empty()) rows_ = reader_->next();
    const std::span<const float> logits = rows_.first(log_probabilities_.size());
    rows_ = rows_.subspan(logits.size());

    const float largest = std::ranges::max(logits);
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit - largest);
    if (!std::isfinite(sum)) fail("the logits hold NaN: the model's file may be damaged");
    const float offset = largest + static_cast<float>(std::log(sum));
    std::ranges::transform(logits, log_probabilities_.begin(), [&](float z) { return z - offset; });
    loss_ -= log_probabilities_[actual];
    return log_probabilities_;
  }

  double loss() const { return loss_; }

 private:
  LogitOptions options_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Runner> runner_;
  std::optional<LogitReader> reader_;
  std::span<const float> rows_;
  std::vector<float> log_probabilities_;
  double loss_ = 0;
};

/// How a second configuration's predictions differ from the first's, summed over tokens.
struct Difference {
  double divergence = 0;
  double agreements = 0;

  void add(std::span<const float> first, std::span<const float> second) {
    for (size_t i = 0; i < first.size(); ++i)
      divergence += std::exp(first[i]) * (first[i] - second[i]);
    const auto best = [](std::span<const float> row) {
      return std::ranges::max_element(row) - row.begin();
    };
    if (best(first) == best(second)) ++agreements;
  }
};

struct Perplexity {
  Configuration first;
  std::filesystem::path text;
  std::optional<std::string> against;

  void run() const {
    Configuration second = first;
    if (against) parse_option_text("--against", second.options(), *against);
    const Model model(first.model.path());
    const Model other(second.model.path());
    if (other.shape().vocabulary != model.shape().vocabulary) {
      reject("the models have {} and {} tokens: compare two with the same vocabulary",
             model.shape().vocabulary, other.shape().vocabulary);
    }
    const std::vector<Token> tokens = Tokenizer(model.file()).encode(read_text(text));
    const int asked = first.model.engine.max_context;
    const size_t chunk = std::min<size_t>(
        tokens.size(), asked > 0 ? asked : std::min(kDefaultChunk, model.config().trained_context));
    if (chunk < 2)
      reject("{} gives {} tokens at a time, but it takes two to predict one", text.string(), chunk);

    Predictor predictor(model, first, static_cast<int>(chunk));
    std::optional<Predictor> rival;
    if (against) rival.emplace(other, second, static_cast<int>(chunk));
    Difference difference;
    const size_t scored = tokens.size() - ceil_div(tokens.size(), chunk);
    std::optional<Progress> progress(std::in_place, "Scoring", scored, "tokens");
    for (size_t start = 0; start < tokens.size(); start += chunk) {
      const auto part = std::span(tokens).subspan(start, std::min(chunk, tokens.size() - start));
      predictor.begin(part);
      if (rival) rival->begin(part);
      for (const Token actual : part.subspan(1)) {
        const std::span<const float> prediction = predictor.predict(actual);
        if (rival) difference.add(prediction, rival->predict(actual));
        progress->advance(1);
      }
    }
    progress.reset();

    write_output(fmt::format("perplexity       {:.4f}\ntokens scored    {}\ncontext          {}\n",
                             std::exp(predictor.loss() / scored), scored, chunk));
    if (!rival) return;
    write_output(
        fmt::format("against          {:.4f}\nKL divergence    {:.6f}\ntop-1 agreement  {:.2f}%\n",
                    std::exp(rival->loss() / scored), difference.divergence / scored,
                    100 * difference.agreements / scored));
  }
};

}  // namespace

Command perplexity_command() {
  const auto self = std::make_shared<Perplexity>();
  Perplexity& command = *self;
  return {
      .name = "perplexity",
      .summary = "Measure how well a model predicts a text",
      .options = join(
          {command.first.options(),
           {option("FILE", "FILE",
                   "UTF-8 text, read in separate pieces of --max-context tokens (default: 2048)",
                   command.text)
                .required(),
            Option{"--against", "OPTIONS",
                   "Also give the KL divergence and top-1 agreement of a second configuration: "
                   "these options, or another MODEL, on top of the first",
                   [&command](const std::string& text) { command.against = text; }}}}),
      .run = [self] { self->run(); }};
}

}  // namespace lode::cli
