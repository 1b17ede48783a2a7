#include "gateway/backends/child_link.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

namespace headgate::backends {
namespace {

using namespace std::chrono_literals;

constexpr auto poll_interval = 10ms;  // only while a child starts or ends
constexpr auto exit_grace = 1s;

double seconds(std::chrono::duration<double> time) {
  return time.count();
}

class ChildLink final : public Link {
 public:
  ChildLink(boost::asio::io_context& io, Child child)
      : Link(io, child.name, child.back_off), child_(std::move(child)) {
    if (!child_.cards.empty()) {
      advice_ = fmt::format(
          "; it keeps failing, so {} counts as lost: see `nvidia-smi` and the Xid lines of "
          "`dmesg`, check the card's power and seat, and reboot",
          fmt::join(child_.cards, " or "));
    }
  }

 private:
  Task<> attempt() override {
    if (paused()) {
      co_await watch();
      co_return;
    }
    logged_.clear();
    note_replacement();
    std::filesystem::remove(child_.socket);
    Process process(child_.command);
    loaded_by_ = Clock::now() + child_.loading;
    spdlog::info("engine {} is loading in process {}", name(), process.id());
    co_await connect(process);
    co_await watch();
    channel_.reset();
    co_await reap(process);
  }

  Task<> connect(Process& process) {
    while (!over()) {
      if (const auto& ending = process.poll()) {
        fail(*ending);
      } else if (auto channel = protocol::Channel::connect(io_, child_.socket, handlers())) {
        channel_.emplace(std::move(*channel));
        co_return;
      } else {
        co_await wait(poll_interval);
        check_loading();
      }
    }
  }

  // A slow disk must get its way in the end.
  void check_loading() {
    if (!over() && !paused() && !is_up() && Clock::now() > loaded_by_) {
      fail(fmt::format("it had not loaded after {} s", seconds(child_.loading)));
      child_.loading *= 2;
    }
  }

  // Silence adds up across requests, so clients that give up early cannot hide a hang.
  Task<> watch() {
    const Clock::duration tick = child_.silence / 16;
    while (!over()) {
      co_await wait(tick);
      check_loading();
      silence_ += owner_.busy() ? tick : Clock::duration();
      if (silence_ > child_.silence) {
        fail(
            fmt::format("it made no progress for {} s with work pending", seconds(child_.silence)));
      }
    }
  }

  // Waits without blocking, since a process that holds a faulty card can take long to die.
  Task<> reap(Process& process) {
    co_await await_end(process, exit_grace);
    if (process.poll() && failure().starts_with(connection_lost)) {
      set_failure(*process.poll());
    }
    process.kill();
    co_await await_end(process, child_.dying);
    if (!process.poll()) {
      spdlog::error(
          "process {} of engine {} does not end, and is left behind; it may hold its card until a "
          "reboot",
          process.id(), name());
    }
  }

  Task<> await_end(Process& process, Clock::duration patience) {
    const Clock::time_point deadline = Clock::now() + patience;
    while (!process.poll() && Clock::now() < deadline) {
      co_await wait(poll_interval);
    }
  }

  Child child_;
  Clock::time_point loaded_by_;
};

}  // namespace

std::unique_ptr<Link> link_to_child(boost::asio::io_context& io, Child child) {
  return std::make_unique<ChildLink>(io, std::move(child));
}

Workers::Workers(boost::asio::io_context& io, std::filesystem::path executable,
                 std::span<const config::Engine> engines)
    : io_(io), executable_(std::move(executable)) {
  set_engines(engines);
}

void Workers::set_engines(std::span<const config::Engine> engines) {
  engines_.clear();
  std::ranges::copy_if(engines, std::back_inserter(engines_), &config::Engine::is_child);
}

std::unique_ptr<Link> Workers::link_to(const config::Engine& engine) {
  Child child{.name = engine.name,
              .command = {executable_, "worker"},
              .socket = sockets_.path() / fmt::format("{}.sock", linked_++)};
  const auto add = [&child](const char* option, std::string_view value) {
    child.command.emplace_back(option);
    child.command.emplace_back(value);
  };
  add("--socket", child.socket.native());
  add("--type", config::to_string(engine.type));
  add("--checkpoint", engine.checkpoint);
  for (const std::string& device : engine.devices) {
    add("--device", device);
    if (device != "cpu" && std::ranges::count(child.cards, device) == 0) {
      child.cards.push_back(device);
    }
  }
  int beside = 0;  // that can be loaded while it is, itself included
  int sharers = 0;
  for (const config::Engine& other : engines_) {
    if (other == engine || !config::take_turns(engine, other)) {
      ++beside;
      sharers += config::share_a_device(engine, other) ? 1 : 0;
    }
  }
  add("--sharers", std::to_string(sharers));
  add("--engines", std::to_string(beside));
  std::ranges::copy(config::to_arguments(engine.settings), std::back_inserter(child.command));
  return link_to_child(io_, std::move(child));
}

}  // namespace headgate::backends
