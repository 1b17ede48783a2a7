#include "engines/protocol/worker.h"

#include <boost/asio/io_context.hpp>

#include "engines/protocol/channel.h"
#include "engines/protocol/codec.h"

namespace headgate::protocol {
namespace {

class Worker {
 public:
  explicit Worker(const std::filesystem::path& socket)
      : channel_(Channel::accept(io_, socket,
                                 {.frame = [this](std::string_view frame) { receive(frame); },
                                  .closed = [this](const std::string&) { connected_ = false; }})) {
    flush();
  }

  void serve(Engine& engine) {
    send({engine.hello()});
    flush();
    while (connected_) {
      for (GatewayMessage& message : inbox_) {
        engine.receive(std::move(message));
      }
      inbox_.clear();
      if (engine.busy()) {
        send(engine.step());
      } else {
        io_.run_one();
      }
      io_.poll();
    }
  }

  void report(const std::exception& error) {
    send({Failure{.message = error.what()}});
    flush();
  }

 private:
  void receive(std::string_view frame) {
    for (GatewayMessage& message : decode_gateway_messages(frame)) {
      inbox_.push_back(std::move(message));
    }
  }

  void send(const std::vector<EngineMessage>& messages) {
    if (!messages.empty()) {
      channel_.send(encode(messages));
    }
  }

  void flush() {
    while (!channel_.flushed()) {
      io_.restart();  // it stops when it runs out of work, as after a frame that did not decode
      io_.run_one();
    }
  }

  boost::asio::io_context io_{1};
  std::vector<GatewayMessage> inbox_;
  bool connected_ = true;
  Channel channel_;
};

}  // namespace

void serve_engine(const std::filesystem::path& socket,
                  const std::function<std::unique_ptr<Engine>()>& load) {
  Worker worker(socket);
  try {
    worker.serve(*load());
  } catch (const std::exception& error) {
    worker.report(error);
    throw;
  }
}

}  // namespace headgate::protocol
