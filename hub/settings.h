// The environment variables that Hugging Face's own client follows, with its order and defaults.
#pragma once

#include <filesystem>
#include <string>

namespace headgate::hub {

std::filesystem::path cache_folder();
bool offline();

struct Connection {
  std::string endpoint;  // without a final slash
  std::string token;     // may be empty
  std::string ca_file;   // empty for the system's
  long stall_seconds = 0;
};

Connection connection_settings();

}  // namespace headgate::hub
