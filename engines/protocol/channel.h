// The link between the gateway and one engine: a WebSocket over a Unix socket.
//
// Frames arrive whole and in order. The engine names its protocol version in the handshake, and
// the gateway's end closes on any other. A channel belongs to the thread that runs its io_context;
// handlers are called only from there, and never once the channel is destroyed.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace boost::asio {
class io_context;
}

namespace headgate::protocol {

class Channel {
 public:
  struct Handlers {
    std::function<void(std::string_view frame)> frame;
    // The last call. The cause is empty if the other end just went away.
    std::function<void(const std::string& cause)> closed;
  };

  // The engine's end. Listens at `socket` and blocks until one gateway connects.
  static Channel accept(boost::asio::io_context& io, const std::filesystem::path& socket,
                        Handlers handlers);

  // The gateway's end. Empty while no engine listens at `socket`.
  static std::optional<Channel> connect(boost::asio::io_context& io,
                                        const std::filesystem::path& socket, Handlers handlers);

  Channel(Channel&&) noexcept = default;
  Channel& operator=(Channel&&) = delete;
  ~Channel();

  // Never blocks: frames wait their turn, also for the handshake.
  void send(std::string frame);

  // Whether the handshake and every frame have gone out, or never will.
  bool flushed() const;

 private:
  class Link;
  explicit Channel(std::shared_ptr<Link> link);

  std::shared_ptr<Link> link_;
};

}  // namespace headgate::protocol
