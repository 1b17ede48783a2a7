// headgate engine: plans one engine, and offers it to a gateway on another box.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "cli/addresses.h"
#include "cli/commands.h"
#include "cli/key_variable.h"
#include "cli/plan.h"
#include "cli/terminal.h"
#include "gateway/backends/box.h"
#include "gateway/backends/identity.h"
#include "hub/hub.h"

namespace headgate::cli {
namespace {

constexpr std::size_t shortest_key = 16;

std::string key_of(const BoxOptions& options) {
  return options.key_env.empty() ? backends::load_identity(options.state_dir).key
                                 : key_in_variable(options.key_env, shortest_key);
}

std::string read_file(const std::string& file) {
  std::ifstream stream(file);
  if (!stream) {
    throw config::Error("cannot read " + file);
  }
  return {std::istreambuf_iterator<char>(stream), {}};
}

std::optional<protocol::Credentials> credentials_of(const BoxOptions& options) {
  if (options.plain) {
    return std::nullopt;
  }
  if (options.certificate.empty()) {
    return backends::load_identity(options.state_dir).credentials;
  }
  return protocol::Credentials{read_file(options.certificate), read_file(options.private_key)};
}

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 && name[0] != 0 ? name.data() : "box";
}

// The key stays out, since this output often ends in a log.
void print_entry(const BoxOptions& options, config::Listen listen, const backends::Box& box) {
  listen.port = box.port();
  const std::string bound = config::to_string(listen);
  const std::string host = host_name();
  if (is_wildcard(listen.host)) {
    listen.host = host;
  }
  std::string name = host.substr(0, host.find('.'));
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  std::string variable = (std::isalpha(name.front()) != 0 ? "" : "BOX_") + name + "_KEY";
  std::ranges::transform(variable, variable.begin(), [](char c) { return std::toupper(c); });

  fmt::print("Listening on {}. Add this to `engines` in the gateway's file:\n\n", bound);
  fmt::print("  - name: {:?}\n    type: remote\n", name);
  fmt::print("    model: {:?}  # what clients ask for; engines of one name share its work\n",
             options.selection.model);
  fmt::print("    url: \"{}://{}\"\n", options.plain ? "ws" : "wss", config::to_string(listen));
  fmt::print("    key_env: {}\n", variable);
  if (!options.plain) {
    fmt::print("    fingerprint: \"{}\"\n", box.fingerprint());
  }
  if (!config::is_private(listen.host)) {
    fmt::print("    trusted: true\n");
  }
  const bool elsewhere = options.state_dir != config::default_state_dir();
  const std::string source =
      options.key_env.empty()
          ? fmt::format("what `headgate engine --print-key{}` prints here",
                        elsewhere ? " --state-dir " + shell_word(options.state_dir.string()) : "")
          : fmt::format("the value that {} has here", options.key_env);
  fmt::print("\nFor the gateway, set {} to {}.\n\n", variable, source);
  std::fflush(stdout);
}

}  // namespace

void serve_engine(const BoxOptions& options) {
  if (options.print_key) {
    fmt::print("{}\n", key_of(options));
    return;
  }
  if (options.selection.model.empty()) {
    throw config::Error("there is nothing to serve: name a model, as in `headgate engine MODEL`");
  }
  const char* usual = options.plain ? "127.0.0.1:8081" : "0.0.0.0:8081";
  const backends::Box::Options box{.listen = config::parse_listen(options.listen.value_or(usual)),
                                   .key = key_of(options),
                                   .credentials = credentials_of(options)};
  PlanRequest request = plan_request(options.selection, hub::resolve);
  request.plan = request.plan.empty() ? "one" : request.plan;
  const config::Engine engine = plan_engines(request).front();
  backends::serve_box(std::filesystem::read_symlink("/proc/self/exe"), engine, box,
                      [&](const backends::Box& open) { print_entry(options, box.listen, open); });
}

}  // namespace headgate::cli
