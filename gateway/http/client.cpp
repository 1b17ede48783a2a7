#include "gateway/http/client.h"

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/url/parse.hpp>
#include <fmt/core.h>

#include "gateway/http/parser.h"

namespace headgate::http {

namespace asio = boost::asio;
namespace beast = boost::beast;
using boost::system::error_code;

struct Client::Origin {
  std::string host;
  bool host_is_name = false;  // rather than an address
  std::string port;
  std::string authority;  // for the Host header and for messages
  std::string base_path;
  std::string query;  // with its question mark
  Timeouts timeouts;
  std::optional<asio::ssl::context> tls;
};

struct Call::State {
  State(const Executor& executor, std::shared_ptr<Client::Origin> server)
      : origin(std::move(server)), tcp(executor) {}

  [[noreturn]] void fail(std::string_view action, std::string_view cause) const {
    throw ClientError(fmt::format("cannot {} {}: {}", action, origin->authority, cause));
  }

  // The completion token of every operation; `check` then looks at the result.
  auto token() { return asio::redirect_error(asio::use_awaitable, error); }

  void check(std::string_view action) const {
    if (error == asio::error::operation_aborted) {
      throw boost::system::system_error(error);
    }
    if (error) {
      fail(action, error.message());
    }
  }

  Task<> connect() {
    asio::ip::tcp::resolver resolver(tcp.get_executor());
    const auto addresses = co_await resolver.async_resolve(origin->host, origin->port, token());
    check("resolve");
    tcp.expires_after(origin->timeouts.connect);
    co_await tcp.async_connect(addresses, token());
    check("connect to");
    tcp.socket().set_option(asio::ip::tcp::no_delay(true));
    if (origin->tls) {
      co_await secure();
    }
  }

  Task<> secure() {
    SSL* session = tls.emplace(tcp, *origin->tls).native_handle();
    const char* host = origin->host.c_str();
    if (SSL_set1_host(session, host) != 1 ||
        (origin->host_is_name && SSL_set_tlsext_host_name(session, host) != 1)) {
      fail("verify", "TLS does not take this host name");
    }
    co_await tls->async_handshake(asio::ssl::stream_base::client, token());
    if (const long verdict = SSL_get_verify_result(session); verdict != X509_V_OK) {
      fail("verify the certificate of", X509_verify_cert_error_string(verdict));
    }
    check("start TLS with");
  }

  Task<> write(std::string_view bytes) {
    const asio::const_buffer buffer(bytes.data(), bytes.size());
    tcp.expires_after(origin->timeouts.silence);
    if (tls) {
      co_await asio::async_write(*tls, buffer, token());
    } else {
      co_await asio::async_write(tcp, buffer, token());
    }
    check("send to");
  }

  // Reads once, and parses what came.
  Task<> receive() {
    const asio::mutable_buffer space = input.prepare(read_bytes);
    std::size_t size = 0;
    tcp.expires_after(origin->timeouts.silence);
    if (tls) {
      size = co_await tls->async_read_some(space, token());
    } else {
      size = co_await tcp.async_read_some(space, token());
    }
    input.commit(size);
    if (error == asio::error::eof || error == asio::ssl::error::stream_truncated) {
      if (!parser->is_header_done() || !parser->need_eof()) {
        fail("read from", "it closed the connection before the end of its response");
      }
      parser->put_eof(error);
    } else if (!error) {
      error = parser->feed(input);
    }
    check("read from");
  }

  std::shared_ptr<Client::Origin> origin;
  beast::tcp_stream tcp;
  std::optional<asio::ssl::stream<beast::tcp_stream&>> tls;
  error_code error;
  beast::flat_buffer input;
  std::optional<Parser<ResponseHead>> parser;
};

Call::Call(std::unique_ptr<State> state) : state_(std::move(state)) {}
Call::Call(Call&&) noexcept = default;
Call& Call::operator=(Call&&) noexcept = default;
Call::~Call() = default;

Task<ResponseHead> Call::send(const RequestHead& request, std::string_view body) {
  State& state = *state_;
  const Client::Origin& origin = *state.origin;
  std::string message =
      fmt::format("{} {}{}{} HTTP/1.1\r\nHost: {}\r\nContent-Length: {}\r\n", request.method,
                  origin.base_path, request.path, origin.query, origin.authority, body.size());
  write_headers(message, request.headers);
  message.append("User-Agent: headgate\r\nConnection: close\r\n\r\n").append(body);
  co_await state.write(message);

  do {  // interim responses, such as 103, come before the real one
    state.error = state.parser.emplace().feed(state.input);
    state.check("read from");
    while (!state.parser->is_header_done()) {
      co_await state.receive();
    }
  } while (state.parser->head.status < 200);
  co_return std::move(state.parser->head);
}

Task<std::string> Call::read() {
  Parser<ResponseHead>& parser = *state_->parser;
  while (parser.body.empty() && !parser.is_done()) {
    co_await state_->receive();
  }
  co_return std::exchange(parser.body, {});
}

Task<std::string> Call::read_all(std::size_t limit) {
  Parser<ResponseHead>& parser = *state_->parser;
  while (parser.body.size() <= limit && !parser.is_done()) {
    co_await state_->receive();
  }
  if (parser.body.size() > limit) {
    state_->fail("read from", fmt::format("its response is longer than {} bytes", limit));
  }
  co_return std::exchange(parser.body, {});
}

Client::Client(std::string_view base_url, Timeouts timeouts,
               const std::optional<std::filesystem::path>& authorities)
    : origin_(std::make_shared<Origin>()) {
  namespace urls = boost::urls;
  const auto url = urls::parse_uri(base_url);
  const bool secure = url && url->scheme_id() == urls::scheme::https;
  if (!url || (!secure && url->scheme_id() != urls::scheme::http) || url->encoded_host().empty()) {
    throw ClientError(fmt::format("'{}' is not a URL such as http://host:port/v1", base_url));
  }
  // Boost 1.81 ends the host of http://127.0.0.1.example.com early, and takes the rest for a path.
  if (!url->encoded_path().empty() && !url->is_path_absolute()) {
    throw ClientError("a host name that starts with an IP address is not supported");
  }
  if (url->has_userinfo()) {
    throw ClientError("a URL must not hold a user name or password; give the key separately");
  }
  Origin& origin = *origin_;
  origin.host = url->host_address();
  origin.host_is_name = url->host_type() == urls::host_type::name;
  origin.port = url->port().empty() ? (secure ? "443" : "80") : std::string(url->port());
  origin.authority = std::string(url->encoded_host_and_port());
  origin.base_path = std::string(url->encoded_path());
  origin.base_path.erase(origin.base_path.find_last_not_of('/') + 1);
  origin.query = url->has_query() ? "?" + std::string(url->encoded_query()) : "";
  origin.timeouts = timeouts;
  if (secure) {
    asio::ssl::context& tls = origin.tls.emplace(asio::ssl::context::tls_client);
    error_code error;
    if (!authorities) {
      tls.set_default_verify_paths();
    } else if (tls.load_verify_file(authorities->string(), error)) {
      throw ClientError(fmt::format("cannot read certificates from {}: {}", authorities->string(),
                                    error.message()));
    }
    tls.set_verify_mode(asio::ssl::verify_peer);
    SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
  }
}

Task<Call> Client::connect() const {
  const Executor executor = co_await asio::this_coro::executor;
  auto state = std::make_unique<Call::State>(executor, origin_);
  co_await state->connect();
  co_return Call(std::move(state));
}

}  // namespace headgate::http
