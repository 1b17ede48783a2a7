#include "gateway/services.h"

#include <boost/asio/io_context.hpp>

#include <ctime>

namespace headgate::gateway {

Services::Services(boost::asio::io_context& io, const config::Config& config,
                   const std::filesystem::path& executable)
    : config(config),
      executor(io.get_executor()),
      started(std::time(nullptr)),
      access(config.keys),
      egress(config),
      journal(executor, metrics),
      queue(executor, config.policy),
      fleet(io, executable, queue, metrics) {
  fleet.configure(config.engines, fleet.prepare(config));
}

Task<> Services::reconfigure(config::Config next) {
  if (next.listen != config.listen || next.tls != config.tls ||
      next.state_dir != config.state_dir) {
    throw config::Error("`listen`, `tls` and `state_dir` change only with a restart");
  }
  Clouds clouds = fleet.prepare(next);
  const std::function<void()> configure_egress = [&] { egress.configure(next); };
  co_await policy_thread.run(configure_egress);
  if (stopped) {
    co_return;  // or its new engines would never be stopped
  }
  config = std::move(next);
  access = policy::Access(config.keys);
  queue.set_policy(config.policy);
  fleet.configure(config.engines, std::move(clouds));
}

void Services::stop() {
  stopped = true;
  queue.stop();
  fleet.stop();
  journal.stop();
}

}  // namespace headgate::gateway
