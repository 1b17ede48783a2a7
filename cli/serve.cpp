// headgate serve: resolves the models, plans engines if the file names none, and runs the gateway.
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <optional>

#include "cli/addresses.h"
#include "cli/certificate.h"
#include "cli/client_settings.h"
#include "cli/commands.h"
#include "cli/made_key.h"
#include "cli/plan.h"
#include "cli/presence.h"
#include "cli/terminal.h"
#include "engines/common/device/host_limits.h"
#include "gateway/backends/secret_file.h"
#include "gateway/gateway.h"
#include "hub/hub.h"

namespace headgate::cli {
namespace {

class Run {
 public:
  Run(const Selection& selection, const std::optional<std::string>& listen)
      : selection_(selection), listen_(listen) {}

  config::Config load() {
    config::Config config = config::load(selection_.file, listen_);
    refuse_conflict(selection_, config);
    add_made_key(config);
    if (!config.keys.empty()) {
      config.keys.push_back(own_key_);
    }
    choose_engines(config.engines);
    if (!std::exchange(started_, true)) {
      check_host_caches(config.engines, engine::free_host_bytes());
    }
    return config;
  }

  void announce(const config::Config& config) {
    try {
      announcement_.emplace(
          Presence{.url = local_url(config),
                   .key = own_key_.secret,
                   .pin = config.tls ? read_certificate(config.tls->certificate).pin : "",
                   .config_file =
                       selection_.file ? std::filesystem::weakly_canonical(*selection_.file) : ""});
    } catch (const std::exception& error) {
      spdlog::warn("`headgate status` will need --url to find this gateway: {}", error.what());
    }
  }

 private:
  // A plan is made once, since the engines that it starts take the memory that it found free. A
  // download would keep a running gateway from stopping, so a reload takes only what is here.
  void choose_engines(std::vector<config::Engine>& engines) {
    const Locate locate = started_ ? hub::find : hub::resolve;
    for (config::Engine& engine : engines) {
      engine = with_files(engine, locate);
    }
    if (engines.empty() && selection_.model.empty()) {
      throw config::Error(
          "there is nothing to serve: name a model, as in `headgate serve MODEL`, or give "
          "--config a file that lists engines");
    }
    if (engines.empty()) {
      engines = planned_ = started_ ? planned_ : plan_engines(plan_request(selection_, locate));
    }
  }

  const Selection& selection_;
  const std::optional<std::string>& listen_;
  // See presence.h. No key in a file can have this name.
  const config::Key own_key_{.name = "(command)", .secret = backends::new_key(), .admin = true};
  bool started_ = false;
  std::vector<config::Engine> planned_;
  std::optional<Announcement> announcement_;
};

// Output that goes anywhere but to a terminal may well be a log, and gets no key.
void welcome(const config::Config& config, std::span<const gateway::ServedModel> models) {
  try {
    show(client_settings(config, models, isatty(STDOUT_FILENO) != 0));
  } catch (const std::exception& error) {
    spdlog::warn("cannot print the settings for clients: {}", error.what());
  }
}

}  // namespace

void serve(const Selection& selection, const std::optional<std::string>& listen) {
  Run run(selection, listen);
  gateway::serve(std::bind_front(&Run::load, &run), std::filesystem::read_symlink("/proc/self/exe"),
                 {.listening = std::bind_front(&Run::announce, &run), .ready = welcome});
}

}  // namespace headgate::cli
