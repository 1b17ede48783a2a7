#include "hub/transfer.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <exception>
#include <thread>

#include "hub/name.h"

namespace headgate::hub {
namespace {

using namespace std::chrono_literals;

constexpr int max_failures = 5;
constexpr auto first_pause = 250ms;
constexpr auto longest_pause = 300s;  // the hub's rate limits last five minutes

long status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

struct Receiver {
  CURL* curl;
  const Transfer::Sink& sink;
  std::uint64_t from;
  std::uint64_t received = 0;
  std::exception_ptr error;  // it may not pass through libcurl
};

std::size_t receive(char* bytes, std::size_t /*one*/, std::size_t size, void* data) {
  auto& receiver = *static_cast<Receiver*>(data);
  const long status = status_of(receiver.curl);
  if (status != 200 && status != 206) {
    return 0;
  }
  try {
    receiver.sink((status == 206 ? receiver.from : 0) + receiver.received, {bytes, size});
    receiver.received += size;
    return size;
  } catch (...) {
    receiver.error = std::current_exception();
    return 0;
  }
}

bool is_transient(CURLcode code) {
  constexpr std::array codes{
      CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_OPERATION_TIMEDOUT,
      CURLE_SSL_CONNECT_ERROR,    CURLE_PARTIAL_FILE,    CURLE_GOT_NOTHING,
      CURLE_SEND_ERROR,           CURLE_RECV_ERROR,      CURLE_HTTP2,
      CURLE_HTTP2_STREAM};
  return std::ranges::count(codes, code) > 0;
}

}  // namespace

void with_retries(const std::function<void()>& attempt,
                  const std::function<std::uint64_t()>& reached) {
  std::uint64_t best = 0;
  for (int failures = 0;;) {
    try {
      attempt();
      return;
    } catch (const Transient& error) {
      if (reached && reached() > best) {
        best = reached();
        failures = 0;
      }
      if (++failures == max_failures || error.retry_after > longest_pause) {
        throw Error(error.what());
      }
      const auto pause = std::max<std::chrono::milliseconds>(first_pause * (1 << (failures - 1)),
                                                             error.retry_after);
      fmt::print(stderr, "{}; trying again in {:g} s\n", error.what(), pause / 1.0s);
      std::this_thread::sleep_for(pause);
    }
  }
}

Transfer::Transfer(Connection connection)
    : connection_(std::move(connection)), curl_(curl_easy_init(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  if (curl == nullptr) {
    throw Error("libcurl could not start");
  }
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "headgate");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                   connection_.endpoint.starts_with("https") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, std::min(connection_.stall_seconds, 15L));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, connection_.stall_seconds);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
  if (!connection_.ca_file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, connection_.ca_file.c_str());
  }
  if (!connection_.token.empty()) {
    // libcurl withholds this once a redirect changes the scheme, host or port.
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, connection_.token.c_str());
  }
}

std::string Transfer::get(const std::string& target, std::uint64_t from, const Sink& sink) {
  CURL* curl = curl_.get();
  const std::string url = connection_.endpoint + target;
  const std::string range = fmt::format("{}-", from);
  Receiver receiver{curl, sink, from};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_RANGE, from > 0 ? range.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &receiver);
  const CURLcode code = curl_easy_perform(curl);
  if (receiver.error) {
    std::rethrow_exception(receiver.error);
  }
  const long status = status_of(curl);
  if (status != 200 && status != 206 && (status >= 400 || code == CURLE_OK)) {
    fail_with_status(target, status);
  }
  if (code != CURLE_OK) {
    const std::string message =
        fmt::format("cannot get {} from the hub: {}", excerpt(target), curl_easy_strerror(code));
    if (is_transient(code)) {
      throw Transient(message + " (a proxy goes in HTTPS_PROXY, a mirror in HF_ENDPOINT)");
    }
    throw Error(message);
  }
  return header("Link");
}

std::string Transfer::header(const char* name) const {
  curl_header* found = nullptr;
  return curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK
             ? found->value
             : "";
}

void Transfer::fail_with_status(const std::string& target, long status) const {
  std::string message = fmt::format("the hub answered {} for {}", status, excerpt(target));
  if (const std::string said = header("X-Error-Message"); !said.empty()) {
    message += fmt::format(" ({})", excerpt(said));
  }
  if (status == 408 || status == 429 || status >= 500) {
    curl_off_t wait = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RETRY_AFTER, &wait);
    throw Transient(message, std::chrono::seconds(wait));
  }
  // The hub answers 401, not 404, for a model that does not exist.
  if (status == 401 || status == 403 || status == 404) {
    message += "; check the name and revision. A private or gated model needs ";
    message += connection_.token.empty() ? "a token in HF_TOKEN"
                                         : "a valid token whose account has been granted access";
  }
  throw Error(message);
}

}  // namespace headgate::hub
