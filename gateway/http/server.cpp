#include "gateway/http/server.h"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/status.hpp>
#include <fmt/core.h>

#include <sstream>
#include <unordered_set>

#include "gateway/http/parser.h"

namespace headgate::http {

namespace asio = boost::asio;
namespace beast = boost::beast;
using asio::ip::tcp;
using boost::system::error_code;

struct Server::Listener {
  tcp::acceptor acceptor;
  Service service;
  Limits limits;
  std::unordered_set<Connection*> connections;

  static Task<> accept(std::shared_ptr<Listener> self);
};

class Server::Connection final : public Exchange, public std::enable_shared_from_this<Connection> {
 public:
  Connection(std::shared_ptr<Listener> listener, tcp::socket socket)
      : listener_(std::move(listener)),
        stream_(std::move(socket)),
        admitted_(listener_->connections.size() < listener_->limits.connections) {
    listener_->connections.insert(this);
  }

  ~Connection() { listener_->connections.erase(this); }

  // Any exception ends the connection: its client is gone, too slow, or in mid-response.
  void start() {
    asio::co_spawn(stream_.get_executor(), serve(),
                   asio::bind_cancellation_slot(
                       cancellation_.slot(),
                       [self = shared_from_this()](const std::exception_ptr&) { self->close(); }));
  }

  void abort() {
    if (stream_.socket().is_open()) {
      cancellation_.emit(asio::cancellation_type::terminal);
      close();
    }
  }

  const RequestHead& head() const override { return parser_->head; }

  Task<std::string> read_body() override {
    const std::size_t limit = listener_->limits.body_bytes;
    const auto check_size = [limit](std::uint64_t size) {
      if (size > limit) {
        throw BadRequest(413, fmt::format("the request's body is larger than {} bytes", limit));
      }
    };
    check_size(parser_->content_length().value_or(0));
    const std::string_view expect = find_header(head().headers, "expect").value_or("");
    if (!parser_->is_done() && parser_->version == 11 &&
        equal_ignoring_case(expect, "100-continue")) {
      output_ = "HTTP/1.1 100 Continue\r\n\r\n";
      co_await flush();
    }
    while (!parser_->is_done() && parser_->body.size() <= limit) {
      stream_.expires_after(listener_->limits.stall);
      co_await receive();
    }
    check_size(parser_->body.size());
    watching_ = true;
    watch();
    co_return std::move(parser_->body);
  }

  Task<> respond(const Response& response) override {
    write_head(response.head, fmt::format("Content-Length: {}\r\n", response.body.size()));
    if (head().method != "HEAD") {
      output_ += response.body;
    }
    co_await flush();
    finished_ = true;
  }

  void open(const ResponseHead& head) override {
    write_head(head, chunked() ? "Transfer-Encoding: chunked\r\n" : "");
  }

  Task<> write(std::string_view piece, bool last) override {
    if (!chunked()) {
      output_ += piece;
    } else if (!piece.empty()) {
      output_.append(fmt::format("{:x}\r\n", piece.size())).append(piece).append("\r\n");
    }
    if (chunked() && last) {
      output_ += "0\r\n\r\n";
    }
    co_await flush();
    finished_ = last;
  }

 private:
  Task<> serve() {
    stream_.socket().set_option(tcp::no_delay(true));
    stream_.socket().non_blocking(true);
    do {
      co_await exchange();
      watching_ = false;
      stream_.socket().cancel();
    } while (finished_ && keep_alive_);
    co_await linger();
  }

  Task<> exchange() {
    parser_.emplace();
    finished_ = false;
    Response refusal;
    try {
      co_await read_head();
      co_await listener_->service.handle(*this);
      co_return;
    } catch (const BadRequest& error) {
      refusal = listener_->service.refuse(error);
    }
    co_await respond(refusal);
  }

  Task<> read_head() {
    const Limits& limits = listener_->limits;
    if (!admitted_) {
      throw BadRequest(503, fmt::format("the server has {} connections open", limits.connections));
    }
    stream_.expires_after(limits.idle);
    parse();
    while (!parser_->is_header_done()) {
      co_await receive();
    }
  }

  Task<> receive() {
    const asio::mutable_buffer space = input_.prepare(read_bytes);
    const std::size_t size = co_await stream_.async_read_some(space, asio::use_awaitable);
    input_.commit(size);
    parse();
  }

  void parse() {
    const error_code error = parser_->feed(input_);
    if (error == beast::http::error::header_limit) {
      throw BadRequest(431,
                       fmt::format("the request's head is larger than {} bytes", max_head_bytes));
    }
    if (error) {
      throw BadRequest(400, "the request is not valid HTTP: " + error.message());
    }
  }

  // While a handler works nobody reads, so this does, to see the client hang up. Bytes of a
  // pipelined request are kept for their turn.
  void watch() {
    stream_.socket().async_wait(
        tcp::socket::wait_read, [self = shared_from_this()](error_code error) {
          if (error || !self->watching_) {
            return;
          }
          beast::flat_buffer& input = self->input_;
          input.commit(self->stream_.socket().read_some(input.prepare(read_bytes), error));
          if (error && error != asio::error::would_block) {
            self->abort();
          } else if (input.size() < max_head_bytes) {
            self->watch();
          }
        });
  }

  // HTTP/1.0 has no chunks: its streams end when the connection does.
  bool chunked() const { return parser_->version == 11; }

  void write_head(const ResponseHead& head, std::string_view framing) {
    keep_alive_ = chunked() && parser_->is_done() && parser_->keep_alive();
    const std::string_view reason = obsolete_reason(beast::http::int_to_status(head.status));
    output_ = fmt::format("HTTP/1.1 {} {}\r\n{}", head.status, reason, framing);
    write_headers(output_, head.headers);
    output_ += keep_alive_ ? "\r\n" : "Connection: close\r\n\r\n";
  }

  Task<> flush() {
    for (asio::const_buffer rest(output_.data(), output_.size()); rest.size() > 0;) {
      stream_.expires_after(listener_->limits.stall);
      const std::size_t size = co_await stream_.async_write_some(rest, asio::use_awaitable);
      rest += size;
    }
    output_.clear();
    if (output_.capacity() > read_bytes) {
      output_.shrink_to_fit();
    }
  }

  // Closing with bytes unread resets the connection, and the client may lose our response. So
  // this discards what it still sends, until the end of its stream or the deadline throws.
  Task<> linger() {
    stream_.socket().shutdown(tcp::socket::shutdown_send);
    stream_.expires_after(std::chrono::seconds(5));
    const asio::mutable_buffer space = input_.prepare(read_bytes);
    for (;;) {
      co_await stream_.async_read_some(space, asio::use_awaitable);
    }
  }

  void close() { stream_.close(); }

  std::shared_ptr<Listener> listener_;
  beast::tcp_stream stream_;
  asio::cancellation_signal cancellation_;
  beast::flat_buffer input_;
  std::string output_;
  std::optional<Parser<RequestHead>> parser_;
  bool admitted_;
  bool watching_ = false;
  bool finished_ = false;  // the whole response has gone out
  bool keep_alive_ = false;
};

Task<> Server::Listener::accept(std::shared_ptr<Listener> self) {
  Wakeup pause(self->acceptor.get_executor());
  while (self->acceptor.is_open()) {
    error_code error;
    tcp::socket socket =
        co_await self->acceptor.async_accept(asio::redirect_error(asio::use_awaitable, error));
    if (!self->acceptor.is_open()) {
      break;
    }
    if (error) {  // out of descriptors, most likely: let some connections end
      co_await pause.wait(Clock::now() + std::chrono::milliseconds(50));
    } else {
      std::make_shared<Connection>(self, std::move(socket))->start();
    }
  }
}

Server::Server(const Executor& executor, const std::string& host, std::uint16_t port,
               Service service, Limits limits) {
  try {
    const tcp::endpoint endpoint = *tcp::resolver(executor)
                                        .resolve(host, std::to_string(port), tcp::resolver::passive)
                                        .begin();
    listener_ =
        std::make_shared<Listener>(Listener{{executor, endpoint}, std::move(service), limits});
  } catch (const boost::system::system_error& error) {
    throw std::runtime_error(
        fmt::format("cannot listen on {}:{}: {}", host, port, error.code().message()));
  }
  spawn(executor, Listener::accept(listener_));
}

Server::~Server() = default;

std::string Server::address() const {
  std::ostringstream text;
  text << listener_->acceptor.local_endpoint();
  return text.str();
}

void Server::stop() {
  listener_->acceptor.close();
  // A cancelled handler unwinds later, so the set does not change under this loop.
  for (Connection* connection : listener_->connections) {
    connection->abort();
  }
}

}  // namespace headgate::http
