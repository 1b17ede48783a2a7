#include "gateway/gateway.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <csignal>

#include "gateway/routes.h"
#include "gateway/services.h"

namespace headgate::gateway {
namespace {

// The usual soft limit of 1,024 descriptors is below the server's limit on connections.
void allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// What one thread allocates another often frees, so an arena for each would only grow apart.
void share_one_heap() {
  mallopt(M_ARENA_MAX, 1);
}

// The first load may download for hours. A SIGHUP meanwhile waits, where it would end the process.
void hold_reloads(bool held) {
  sigset_t hang_up;
  sigemptyset(&hang_up);
  sigaddset(&hang_up, SIGHUP);
  pthread_sigmask(held ? SIG_BLOCK : SIG_UNBLOCK, &hang_up, nullptr);
}

std::optional<http::Identity> identity_of(const config::Config& config) {
  return config.tls ? std::optional(http::Identity{config.tls->certificate, config.tls->key})
                    : std::nullopt;
}

config::Config guarded(config::Config config) {
  if (is_open_to_all(config)) {
    throw config::Error("other machines can reach " + config.listen.host + ", so it needs a key");
  }
  return config;
}

bool is_ready(const Fleet& fleet) {
  const auto count = [&](Condition condition) {
    return std::ranges::count(fleet.engines(), condition,
                              std::bind_front(&Fleet::condition, &fleet));
  };
  return count(Condition::loading) == 0 && count(Condition::up) + count(Condition::asleep) > 0;
}

std::vector<ServedModel> served_models(const Fleet& fleet) {
  std::vector<ServedModel> models;
  for (const Model* model : fleet.models()) {
    models.push_back({model->name, fleet.context(*model)});
  }
  return models;
}

class Gateway {
 public:
  Gateway(const Loader& load, const config::Config& config, const std::filesystem::path& executable,
          const Milestones& milestones)
      : load_(load),
        milestones_(milestones),
        services_(io_, config, executable),
        server_(services_.executor, config.listen.host, config.listen.port, routes(services_), {},
                identity_of(config)),
        stop_reloading_(spawn_cancellable(services_.executor, keep_reloading())),
        stop_announcing_(spawn_cancellable(services_.executor, announce_when_ready())) {
    milestones_.listening(as_bound());
    spdlog::info("listening on {}://{}", config.tls ? "https" : "http", server_.address());
    await_signal();
    hold_reloads(false);
  }

  void run() {
    try {
      io_.run();
    } catch (...) {
      // Requests must unwind while the services that they use still exist.
      stop();
      io_.run();
      throw;
    }
  }

 private:
  config::Config as_bound() const {
    config::Config config = services_.config;
    config.listen = config::parse_listen(server_.address());
    return config;
  }

  Task<> announce_when_ready() {
    Wakeup timer(services_.executor);
    while (!is_ready(services_.fleet)) {
      co_await timer.wait(Clock::now() + std::chrono::milliseconds(100));
    }
    if (!draining_) {
      milestones_.ready(as_bound(), served_models(services_.fleet));
    }
  }

  void await_signal() {
    signals_.async_wait([this](const boost::system::error_code& cancelled, int signal) {
      if (cancelled || stopped_) {
        return;
      }
      await_signal();
      if (signal == SIGHUP) {
        reload_wanted_ = true;
        hung_up_.notify();
      } else if (signal == SIGTERM && !std::exchange(draining_, true)) {
        drain();
      } else {
        stop();
      }
    });
  }

  Task<> keep_reloading() {
    for (;;) {
      while (!std::exchange(reload_wanted_, false)) {
        co_await hung_up_.wait();
      }
      try {
        config::Config next;
        const std::function<void()> read = [&] { next = guarded(load_()); };
        co_await services_.text_threads.run(read);
        co_await services_.reconfigure(std::move(next));
        spdlog::info("the configuration is reloaded");
      } catch (const std::exception& error) {
        if (is_cancellation(error)) {
          throw;
        }
        spdlog::error("the configuration stays as it was: {}", error.what());
      }
    }
  }

  void drain() {
    const config::Seconds patience = services_.config.drain;
    spdlog::info("draining for up to {:g} s; another signal stops at once", patience.count());
    deadline_.expires_after(std::chrono::duration_cast<Clock::duration>(patience));
    deadline_.async_wait([this](const boost::system::error_code& /*cancelled*/) { stop(); });
    server_.drain([this] { stop(); });
  }

  void stop() {
    if (std::exchange(stopped_, true)) {
      return;
    }
    spdlog::info("stopping");
    signals_.cancel();
    deadline_.cancel();
    stop_reloading_();
    stop_announcing_();
    server_.stop();
    services_.stop();
  }

  const Loader& load_;
  const Milestones& milestones_;
  boost::asio::io_context io_{1};
  boost::asio::signal_set signals_{io_, SIGINT, SIGTERM, SIGHUP};
  boost::asio::steady_timer deadline_{io_};
  Wakeup hung_up_{io_.get_executor()};
  bool reload_wanted_ = false;
  bool draining_ = false;
  bool stopped_ = false;
  Services services_;
  http::Server server_;
  std::function<void()> stop_reloading_;
  std::function<void()> stop_announcing_;
};

}  // namespace

bool is_open_to_all(const config::Config& config) {
  return config.keys.empty() && !config::is_loopback(config.listen.host);
}

void serve(const Loader& load, const std::filesystem::path& executable,
           const Milestones& milestones) {
  allow_all_descriptors();
  share_one_heap();
  hold_reloads(true);
  Gateway(load, guarded(load()), executable, milestones).run();
}

}  // namespace headgate::gateway
