#include "hub/settings.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "hub/hub.h"

namespace headgate::hub {
namespace {

namespace fs = std::filesystem;

// The first of these variables that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') {
      return value;
    }
  }
  return std::nullopt;
}

fs::path expand_home(std::string path) {
  if (path == "~" || path.starts_with("~/")) {
    const auto home = variable({"HOME"});
    if (!home) {
      throw Error("HOME is not set; set HF_HOME to the folder that models should be kept in");
    }
    path.replace(0, 1, *home);
  }
  return fs::absolute(path);
}

std::string hf_home() {
  return variable({"HF_HOME"})
      .value_or(variable({"XDG_CACHE_HOME"}).value_or("~/.cache") + "/huggingface");
}

std::string read_token() {
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or("");
  const std::string file = variable({"HF_TOKEN_PATH"}).value_or(hf_home() + "/token");
  if (token.empty() && (!file.starts_with('~') || variable({"HOME"}))) {
    std::ifstream(expand_home(file)) >> token;
  }
  std::erase_if(token, [](unsigned char c) { return c <= ' '; });
  return token;
}

}  // namespace

fs::path cache_folder() {
  return expand_home(
      variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}).value_or(hf_home() + "/hub"));
}

bool offline() {
  const std::string value = variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}).value_or("");
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* yes) { return strcasecmp(value.c_str(), yes) == 0; });
}

Connection connection_settings() {
  Connection connection;
  connection.endpoint = variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  connection.endpoint.erase(connection.endpoint.find_last_not_of('/') + 1);
  if (!connection.endpoint.starts_with("https://") && !connection.endpoint.starts_with("http://")) {
    throw Error("HF_ENDPOINT must be a URL that starts with https:// or http://");
  }
  connection.token = read_token();
  connection.ca_file = variable({"SSL_CERT_FILE"}).value_or("");
  const std::string timeout = variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).value_or("30");
  connection.stall_seconds = std::min(std::strtol(timeout.c_str(), nullptr, 10), 86400L);
  if (connection.stall_seconds < 1) {
    throw Error("HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds, at least 1");
  }
  return connection;
}

}  // namespace headgate::hub
