#include "model/logits.hpp"

#include <bit>
#include <memory>

#include "base/file.hpp"
#include "base/log.hpp"
#include "cli/settings.hpp"
#include "cli/token_ids.hpp"
#include "engine/image_reader.hpp"
#include "engine/loading.hpp"

namespace lode::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

struct Logits {
  ModelSettings settings;
  std::filesystem::path tokens;
  std::filesystem::path out;
  std::vector<ImageFile> images;
  LogitOptions options;

  void run() {
    const EngineOptions& engine = settings.engine;
    std::vector<Token> ids = read_ids(tokens);
    const bool opens_draft = options.draft || !engine.mtp.empty();
    const Model model(settings.path(), opens_draft ? engine.mtp : Model::kNoDraft,
                      images.empty() ? Model::kNoTower : engine.mmproj);
    const auto device = open_device(engine.device, engine.threads);
    options.images = ImageReader(model, engine.max_image_tokens).add(images, ids);
    model.check_prompt(ids, engine.max_context, options.images);
    if (options.draft && model.draft_file() == nullptr) {
      reject("--draft needs a draft layer, but {} has none: give its file to --mtp", model.name());
    }

    AtomicFile file(out);
    const auto runner =
        load_model(model, *device, with_offload(logit_demand(ids.size(), engine.prefill), engine));
    LogitReader reader(*runner, ids, options);
    Progress progress("Computing logits", reader.rows(), "tokens");
    for (auto rows = reader.next(); !rows.empty(); rows = reader.next()) {
      file.append(std::as_bytes(rows));
      progress.advance(rows.size() / model.shape().vocabulary);
    }
    file.commit();
  }
};

}  // namespace

Command logits_command() {
  const auto self = std::make_shared<Logits>();
  return {
      .name = "logits",
      .summary = "Write the logits after each of a list of tokens",
      .options = join(
          {model_options(self->settings),
           {option("--tokens", "FILE", "Ids separated by white space", self->tokens).required(),
            option("--out", "FILE", "Gets little-endian float32 [tokens, vocabulary]", self->out)
                .required(),
            image_option("Takes the place of the next <|image_pad|> among the ids; may be repeated",
                         self->images),
            window_option(self->options.window),
            flag("--draft", "Write the draft layer's rows: row t joins position t with token t+1",
                 self->options.draft)}}),
      .run = [self] { self->run(); }};
}

}  // namespace lode::cli
