#include "engines/protocol/channel.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket/stream.hpp>

#include <deque>

#include "engines/protocol/messages.h"

namespace headgate::protocol {
namespace {

namespace asio = boost::asio;
namespace websocket = boost::beast::websocket;
using boost::system::error_code;
using Unix = asio::local::stream_protocol;
using Socket = asio::basic_stream_socket<Unix, asio::io_context::executor_type>;

constexpr const char* version_header = "x-headgate-protocol";
constexpr std::size_t max_frame_bytes = std::size_t{256} << 20;  // Hello holds a whole tokenizer
constexpr std::size_t kept_buffer_bytes = std::size_t{1} << 20;

bool is_hang_up(error_code error) {
  return error == asio::error::eof || error == asio::error::connection_reset ||
         error == asio::error::broken_pipe || error == boost::beast::http::error::end_of_stream;
}

}  // namespace

// Shared with its pending operations, which may outlive the Channel.
class Channel::Link : public std::enable_shared_from_this<Link> {
 public:
  Link(Socket socket, Handlers handlers)
      : stream_(std::move(socket)), handlers_(std::move(handlers)) {
    stream_.binary(true);
    stream_.auto_fragment(false);
    stream_.read_message_max(max_frame_bytes);
    // Masking guards web proxies against scripts, and needs no costly randomness here.
    stream_.secure_prng(false);
  }

  void answer_handshake() {
    stream_.set_option(websocket::stream_base::decorator([](websocket::response_type& response) {
      response.set(version_header, std::to_string(version));
    }));
    stream_.async_accept(then(&Link::open));
  }

  void start_handshake() {
    stream_.async_handshake(response_, "engine", "/", then(&Link::check_version));
  }

  void send(std::string frame) {
    if (state_ == State::closed) {
      return;
    }
    outbox_.push_back(std::move(frame));
    if (state_ == State::open && outbox_.size() == 1) {
      write();
    }
  }

  bool flushed() const {
    return state_ == State::closed || (state_ == State::open && outbox_.empty());
  }

  void close() noexcept {
    state_ = State::closed;
    error_code ignored;
    std::ignore = stream_.next_layer().close(ignored);
  }

 private:
  enum class State { opening, open, closed };

  // One handler type for every operation, so that Beast is instantiated once.
  struct Continuation {
    std::shared_ptr<Link> link;
    void (Link::*next)();

    void operator()(error_code error, std::size_t /*bytes*/ = 0) const {
      if (link->state_ == State::closed) {
        return;
      }
      if (error) {
        link->fail(is_hang_up(error) ? "" : error.message());
      } else {
        (*link.*next)();
      }
    }
  };

  Continuation then(void (Link::*next)()) { return {shared_from_this(), next}; }

  void fail(const std::string& cause) {
    close();
    handlers_.closed(cause);
  }

  void check_version() {
    const std::string theirs(response_[version_header]);
    const std::string ours = std::to_string(version);
    if (theirs == ours) {
      open();
    } else {
      fail("the engine speaks protocol version '" + theirs + "' and this gateway version " + ours +
           "; run the same release of Headgate on both");
    }
  }

  void open() {
    state_ = State::open;
    read();
    write();
  }

  void read() { stream_.async_read(inbox_, then(&Link::deliver)); }

  void deliver() {
    handlers_.frame({static_cast<const char*>(inbox_.data().data()), inbox_.size()});
    inbox_.clear();
    if (inbox_.capacity() > kept_buffer_bytes) {
      inbox_.shrink_to_fit();
    }
    if (state_ == State::open) {
      read();
    }
  }

  void write() {
    if (!outbox_.empty()) {
      stream_.async_write(asio::buffer(std::as_const(outbox_.front())), then(&Link::written));
    }
  }

  void written() {
    outbox_.pop_front();
    write();
  }

  websocket::stream<Socket, /*deflateSupported=*/false> stream_;
  Handlers handlers_;
  State state_ = State::opening;
  websocket::response_type response_;
  boost::beast::flat_buffer inbox_;
  std::deque<std::string> outbox_;  // the front one is being written
};

Channel Channel::accept(asio::io_context& io, const std::filesystem::path& socket,
                        Handlers handlers) {
  Socket peer(io);
  try {
    Unix::acceptor(io, Unix::endpoint(socket.string())).accept(peer);
  } catch (const boost::system::system_error& error) {
    throw std::runtime_error("cannot listen at " + socket.string() + ": " + error.code().message());
  }
  std::filesystem::remove(socket);
  auto link = std::make_shared<Link>(std::move(peer), std::move(handlers));
  link->answer_handshake();
  return Channel(std::move(link));
}

std::optional<Channel> Channel::connect(asio::io_context& io, const std::filesystem::path& socket,
                                        Handlers handlers) {
  Socket peer(io);
  error_code error;
  if (peer.connect(Unix::endpoint(socket.string()), error)) {
    return std::nullopt;
  }
  auto link = std::make_shared<Link>(std::move(peer), std::move(handlers));
  link->start_handshake();
  return Channel(std::move(link));
}

Channel::Channel(std::shared_ptr<Link> link) : link_(std::move(link)) {}

Channel::~Channel() {
  if (link_) {
    link_->close();
  }
}

void Channel::send(std::string frame) {
  link_->send(std::move(frame));
}

bool Channel::flushed() const {
  return link_->flushed();
}

}  // namespace headgate::protocol
