// What each coding agent and chat program needs to be told about the server.
#pragma once

#include <filesystem>

#include "cli/connect/editors.hpp"

namespace lode::cli {

struct Connection {
  std::string url;  // without /v1
  std::string key;  // empty if the server needs none
  int context = 0;
  bool reads_images = false;
};

struct Client {
  std::string name;
  std::string route;           // that it sends its requests to
  std::filesystem::path file;  // JSON or TOML; empty if its settings are entered by hand
  std::vector<Setting> settings;
  std::string instructions;  // what is left to do by hand
};

std::vector<std::string> client_names();

/// `index` is into client_names().
Client describe_client(size_t index, const Connection& connection);

/// The client's file with all its settings in it.
std::string configured(const Client& client, std::string text);

}  // namespace lode::cli
