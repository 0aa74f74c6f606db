#include "hub/listing.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/strings.hpp"
#include "formats/gguf.hpp"
#include "text/json.hpp"

namespace lode {
namespace {

constexpr int kMostPages = 100;  // of 1,000 files each
constexpr uint64_t kMostFileBytes = uint64_t{1} << 44;
constexpr std::string_view kHexadecimal = "0123456789abcdef";
constexpr std::string_view kWordLetters = "abcdefghijklmnopqrstuvwxyz0123456789._-";

bool is_made_of(std::string_view text, std::string_view letters) {
  return !text.empty() && text.find_first_not_of(letters) == text.npos;
}

bool is_word(const std::string& text) {
  return is_made_of(lower_case(text), kWordLetters) && text.front() != '.' && !text.contains("--");
}

bool is_plain_path(const std::string& path) {
  return !has_controls(path) && path.find_first_of("\\:") == path.npos &&
         std::ranges::none_of(split(path, '/'), [](const std::string& part) {
           return part.empty() || part.front() == '.';
         });
}

/// The query of the page that follows. Its host is not taken, since the token would go there.
std::string next_query(const HttpAnswer& page) {
  const std::string link = page.header("link");
  const size_t end = link.find(">; rel=\"next\"");
  const size_t start = link.rfind('?', end);
  return end == link.npos || start == link.npos ? "" : link.substr(start, end - start);
}

std::vector<RemoteFile> gguf_files(const Hub& hub, const std::string& repository) try {
  Caller caller(hub, repository);
  const std::string api = "/api/models/" + repository;
  const auto parse = [&](const HttpAnswer& page) {
    return parse_json(page.body, hub.endpoint + api);
  };
  const std::string revision = parse(caller.get(api + "/revision/main")).at("sha");
  if (!is_made_of(revision, kHexadecimal)) reject("{}{} names no revision", hub.endpoint, api);

  std::vector<RemoteFile> files;
  std::string query = "?recursive=true";
  for (int pages = 0; !query.empty(); ++pages) {
    if (pages == kMostPages) reject("{} has over {} pages of files", repository, kMostPages);
    const HttpAnswer page = caller.get(fmt::format("{}/tree/{}{}", api, revision, query));
    for (const Json& entry : parse(page)) {
      const std::string path = entry.at("path");
      if (entry.at("type") != "file" || !path.ends_with(".gguf")) continue;
      files.push_back({repository, revision, path, entry.at("size"),
                       entry.value("lfs", Json::object()).value("oid", "")});
    }
    query = next_query(page);
  }
  return files;
} catch (const Json::exception& error) {
  reject("{} does not list {} as a hub does ({}): check HF_ENDPOINT", hub.endpoint, repository,
         error.what());
}

/// "Q4/model-00001-of-00002.gguf" gives "Q4/model", as "Q4/model.gguf" does.
std::string model_of(const std::string& path) {
  constexpr std::string_view kShard = "-00001-of-00002";
  const std::string stem = path.substr(0, path.rfind('.'));
  const size_t at = stem.size() - std::min(stem.size(), kShard.size());
  const bool is_shard = at > 0 && stem[at] == '-' && stem.compare(at + 6, 4, "-of-") == 0;
  return is_shard ? stem.substr(0, at) : stem;
}

/// Whether `quant` stands in `model` between dashes, dots or slashes.
bool mentions(const std::string& model, const std::string& quant) {
  const auto spaced = [](const std::string& text) {
    std::string words = " " + lower_case(text) + " ";
    std::ranges::replace_if(
        words, [](char letter) { return letter == '-' || letter == '.' || letter == '/'; }, ' ');
    return words;
  };
  return spaced(model).contains(spaced(quant));
}

using Models = std::map<std::string, std::vector<RemoteFile>>;

std::vector<RemoteFile> choose(const Models& models, const std::string& repository,
                               const std::string& quant) {
  std::vector<std::string> all;
  for (const auto& [model, files] : models) all.push_back(model);
  if (all.empty()) {
    reject(
        "{} holds no GGUF model. Name a repository that does, or download a checkpoint and use "
        "`lode convert`",
        repository);
  }
  std::vector<std::string> matches = all;
  std::erase_if(matches, [&](const std::string& model) { return !mentions(model, quant); });
  // Unsloth publishes Q4_K_M beside UD-Q4_K_M, and only the second has a longer name.
  std::vector<std::string> plain = matches;
  std::erase_if(plain, [&](const std::string& model) { return mentions(model, "UD-" + quant); });
  if (plain.size() == 1) matches = plain;
  if (matches.size() != 1) {
    reject(
        "expected one model of {} with {} in its name, found {}. After the colon, put a part of "
        "one of these:\n  {}",
        repository, quant, matches.size(),
        printable(joined(matches.empty() ? all : matches, "\n  ")));
  }
  return models.at(matches.front());
}

/// A shard does not count.
void keep_smaller(std::optional<RemoteFile>& kept, const RemoteFile& file) {
  const bool whole = model_of(file.path) + ".gguf" == file.path;
  if (whole && (!kept || file.bytes < kept->bytes)) kept = file;
}

void check_files(const std::vector<RemoteFile>& files) {
  for (const RemoteFile& file : files) {
    if (!is_plain_path(file.path)) {
      reject("{} lists {}, which is no plain file name: use another repository", file.repository,
             dump_json(file.path));
    }
    if (file.sha256.size() != 64 || !is_made_of(file.sha256, kHexadecimal) ||
        file.bytes > kMostFileBytes) {
      reject("{} gives no SHA-256 and size to check {} by: use another repository", file.repository,
             file.path);
    }
  }
}

}  // namespace

bool is_repository_name(std::string_view name) {
  const std::vector<std::string> halves = split(name, ':');
  const std::vector<std::string> repository = split(halves.front(), '/');
  return halves.size() == 2 && is_word(halves.back()) && repository.size() == 2 &&
         std::ranges::all_of(repository, is_word);
}

Release find_release(const Hub& hub, const std::string& name) {
  const std::vector<std::string> halves = split(name, ':');
  Models models;
  std::optional<RemoteFile> draft;
  std::optional<RemoteFile> tower;
  for (const RemoteFile& file : gguf_files(hub, halves.front())) {
    if (file.name().starts_with("mtp")) {
      keep_smaller(draft, file);
    } else if (file.name().starts_with("mmproj")) {
      keep_smaller(tower, file);
    } else if (!mentions(file.name(), "mmproj")) {
      models[model_of(file.path)].push_back(file);
    }
  }

  Release release{name, choose(models, halves.front(), halves.back())};
  std::ranges::sort(release.files, {}, &RemoteFile::path);
  const std::string model = model_of(release.files.front().path) + ".gguf";
  const auto shards = static_cast<int>(release.files.size());
  for (int index = 0; index < shards; ++index) {
    const std::string& path = release.files[index].path;
    if (path != shard_path(model, index, shards) && (shards > 1 || path != model)) {
      reject("{} lacks shards of {}: use another repository", halves.front(), printable(model));
    }
  }
  if (draft) release.files.push_back(*draft);
  if (tower) release.files.push_back(*tower);
  check_files(release.files);
  return release;
}

}  // namespace lode
