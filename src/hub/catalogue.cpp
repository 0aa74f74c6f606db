#include "hub/catalogue.hpp"

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "base/sha256.hpp"
#include "hub/convert.hpp"

namespace lode {

std::span<const CatalogueEntry> catalogue() {
  static const std::vector<CatalogueEntry> entries = {{
      .name = std::string(kStarterModel),
      .repository = "HuggingFaceTB/SmolLM2-135M-Instruct",
      .files = {{"config.json", ""},
                {"tokenizer.json", ""},
                {"tokenizer_config.json", ""},
                {"model.safetensors",
                 "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"}},
      .download_bytes = 271'169'733,
  }};
  return entries;
}

void pull(const CatalogueEntry& entry, const Hub& hub, const std::filesystem::path& out) {
  const std::filesystem::path folder = out.string() + ".download";
  if (std::error_code error; !create_directories(folder, error) && error) {
    fail("cannot create {}: {}. Set XDG_DATA_HOME to a folder that you can write", folder.string(),
         error.message());
  }
  log_info("Downloading {} ({}) from {}", entry.repository, format_bytes(entry.download_bytes),
           hub.endpoint);
  for (const CatalogueEntry::File& file : entry.files) {
    if (!exists(folder / file.name)) hub.download(entry.repository, file.name, folder / file.name);
  }
  try {
    for (const CatalogueEntry::File& file : entry.files) {
      if (file.sha256.empty()) continue;
      if (const auto found = sha256(MappedFile(folder / file.name).bytes()); found != file.sha256) {
        reject(
            "{} from {}: expected the SHA-256 {}, found {}. Try again, or set HF_ENDPOINT to "
            "another mirror",
            file.name, hub.endpoint, file.sha256, found);
      }
    }
    convert_checkpoint({.folder = folder, .out = out, .type = entry.type, .name = entry.name});
  } catch (const InputError&) {
    remove_all(folder);  // or every later attempt would meet the same bad file
    throw;
  }
  remove_all(folder);
  log_info("Saved {}", out.string());
}

}  // namespace lode
