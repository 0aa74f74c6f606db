#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/disk.hpp"
#include "base/http_client.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "base/terminal.hpp"
#include "cli/connect/clients.hpp"
#include "cli/remote.hpp"
#include "hub/suitability.hpp"

namespace lode::cli {
namespace {

namespace fs = std::filesystem;

/// Each of the three protocols finds its own fields in this, and ignores the others.
constexpr const char* kSmallRequest =
    R"({"model": "lode", "max_tokens": 1, "max_output_tokens": 1, "input": "Hi",
        "messages": [{"role": "user", "content": "Hi"}]})";

std::string contents(const fs::path& file) { return is_there(file) ? read_file(file) : ""; }

void print(const Client& client) {
  if (client.file.empty()) return write_output(client.instructions + "\n");
  log_info("{} needs these settings in {}:", client.name, client.file.string());
  write_output(configured(client, ""));
  if (!client.instructions.empty()) log_line(client.instructions);
}

/// A name that no file has yet, so that the first backup is never lost to a later one.
fs::path backup_path(const fs::path& file) {
  fs::path path = file.string() + ".before-lode";
  for (int n = 2; is_there(path); ++n) path = fmt::format("{}.before-lode-{}", file.string(), n);
  return path;
}

/// Goes through a symbolic link, and keeps the file's permissions unless it gains the key.
void replace_file(const fs::path& link, const std::string& before, const std::string& after,
                  bool holds_key) {
  const fs::path file =
      weakly_canonical(is_symlink(link) ? link.parent_path() / read_symlink(link) : link);
  if (!is_there(file)) {
    make_folder(file.parent_path());
    return write_private_file(file, after);
  }
  const fs::perms mode = status(file).permissions();
  if ((mode & fs::perms::owner_write) == fs::perms::none) reject("it is read-only");
  const fs::path backup = backup_path(link);
  write_private_file(backup, before);
  write_private_file(file, after);
  if (!holds_key) permissions(file, mode);
  log_info("The old settings are in {}", backup.string());
}

void write(const Client& client, const std::string& key) {
  if (client.file.empty()) {
    log_info("{} keeps its settings where Lode cannot write them.", client.name);
    return print(client);
  }
  try {
    const std::string before = contents(client.file);
    const std::string after = configured(client, before);
    const bool holds_key = !key.empty() && configured(client, "").contains(escape_json(key));
    if (after != before) replace_file(client.file, before, after, holds_key);
  } catch (const std::runtime_error& error) {
    print(client);
    fail("{} is unchanged ({}): add the settings above by hand", client.file.string(),
         error.what());
  }
  log_info("{} now uses Lode: see {}", client.name, client.file.string());
  if (!client.instructions.empty()) log_line(client.instructions);
}

struct Connect {
  Remote server;
  size_t app = 0;
  bool writes = false;
  bool checks = false;

  void run() const {
    const Connection connection = ask_server();
    const Client client = describe_client(app, connection);
    if (writes) write(client, connection.key);
    if (checks) check(client);
    if (!writes && !checks) print(client);
  }

  Connection ask_server() const try {
    const Json models = server.call("/v1/models");
    const Json& model = models.at("data").at(0);
    const Json& inputs = model.at("architecture").at("input_modalities");
    const int tokens = model.at("meta").at("n_ctx");
    if (tokens < kUsefulContext) {
      log_warning(
          "the server's context has {} tokens, and a coding agent wants {} or more: see "
          "`lode list` and --max-context",
          tokens, kUsefulContext);
    }
    return {server.url(), server.key(), tokens,
            std::count(inputs.begin(), inputs.end(), "image") > 0};
  } catch (const Json::exception&) {
    fail("the server at {} is not Lode: give --port", server.url());
  } catch (const ConnectionError&) {
    if (checks) throw;
    log_warning(
        "no server answers at {}, so this assumes a context of {} tokens. Run it again "
        "once `lode serve` is up",
        server.url(), kUsefulContext);
    return {server.url(), server.key(), kUsefulContext};
  }

  void check(const Client& client) const {
    server.call(client.route, kSmallRequest);
    write_output(fmt::format("{}{} answers\n", server.url(), client.route));
    if (client.file.empty()) return log_info("Lode cannot read {}'s own settings.", client.name);
    if (const std::string text = contents(client.file); configured(client, text) != text) {
      fail("{} lacks this server's settings: run `lode connect {} --write`", client.file.string(),
           client_names()[app]);
    }
    write_output(fmt::format("{} has this server's settings\n", client.file.string()));
  }
};

}  // namespace

Command connect_command() {
  const auto self = std::make_shared<Connect>();
  Option app = choice("APP", client_names(), "", [&app = self->app](size_t index) { app = index; });
  app.help = "One of " + joined(client_names(), ", ");
  return {
      .name = "connect",
      .summary = "Print the settings that make a coding agent or chat program use the server",
      .options = join(
          {{std::move(app).required(),
            flag("--write", "Put them in its configuration, and leave a backup", self->writes),
            flag("--check", "Test its configuration, and the route that it calls", self->checks)},
           self->server.options()}),
      .run = [self] { self->run(); }};
}

}  // namespace lode::cli
