#include "cli/gateway_client.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cli/addresses.h"
#include "cli/key_variable.h"
#include "cli/terminal.h"
#include "gateway/api/json.h"
#include "net/url.h"

namespace headgate::cli {
namespace {

constexpr std::size_t most_reply_bytes = std::size_t{16} << 20;
constexpr long patience_seconds = 30;

net::Url read_url(const std::string& text) {
  net::Url url = net::parse_url((text.find("://") == std::string::npos ? "http://" : "") + text);
  if (url.login) {
    throw config::Error("--url must not hold a user name or password; give a key by --key-env");
  }
  return url;
}

// Clients' base URLs are at hand, so a final /v1 is let pass.
std::string root_of(const net::Url& url) {
  std::string path = url.path.substr(0, url.path.find_last_not_of('/') + 1);
  path.resize(path.size() - (path.ends_with("/v1") ? 3 : 0));
  return (url.secure ? "https://" : "http://") + url.authority + path;
}

bool means(const net::Url& given, const net::Url& own) {
  return given.secure == own.secure && given.port == own.port &&
         (given.host == own.host || (given.host == "localhost" && config::is_loopback(own.host)));
}

// A gateway of this machine is always called at the address that it gave itself.
Presence locate(const Whereabouts& where) {
  std::vector<Presence> running = running_gateways();
  if (where.url) {
    const net::Url url = read_url(*where.url);
    const auto here = std::ranges::find_if(
        running, [&](const Presence& gateway) { return means(url, read_url(gateway.url)); });
    return here != running.end() ? *here : Presence{.url = root_of(url)};
  }
  if (where.file) {
    const std::string file = std::filesystem::weakly_canonical(*where.file);
    std::erase_if(running, [&](const Presence& gateway) { return gateway.config_file != file; });
    if (running.empty()) {
      throw config::Error(
          fmt::format("this user runs no gateway with --config {}; for another user's, run this "
                      "as that user, or give --url",
                      *where.file));
    }
  }
  if (running.size() > 1) {
    std::vector<std::string> urls(running.size());
    std::ranges::transform(running, urls.begin(), &Presence::url);
    throw config::Error(fmt::format("several gateways run here; choose one with --url {}",
                                    fmt::join(urls, " or --url ")));
  }
  return running.empty() ? Presence{.url = local_url(config::Config())} : running.front();
}

std::size_t receive(char* bytes, std::size_t /*one*/, std::size_t size, void* data) {
  auto& body = *static_cast<std::string*>(data);
  return body.append(bytes, size).size() <= most_reply_bytes ? size : 0;
}

std::string_view advice_for(CURLcode code) {
  switch (code) {
    case CURLE_COULDNT_CONNECT:
      return "start it with `headgate serve`, or say where it is with --url";
    case CURLE_PEER_FAILED_VERIFICATION:
      return "use a name that its certificate has, and give its authority as --ca-file";
    case CURLE_SSL_CACERT_BADFILE:
      return "check --ca-file";
    case CURLE_OPERATION_TIMEDOUT:
      return "check that it runs, and that no firewall is in the way";
    default:
      return "check the address, and whether it needs http or https";
  }
}

}  // namespace

std::string key_of_own_gateway(const std::string& url) {
  const net::Url given = net::parse_url(url);
  for (const Presence& gateway : running_gateways()) {
    const net::Url own = read_url(gateway.url);
    if (means(given, own) && given.host == own.host) {  // `localhost` may be another socket
      return gateway.key;
    }
  }
  return "";
}

GatewayClient::GatewayClient(const Whereabouts& where)
    : gateway_(locate(where)), curl_(curl_easy_init(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  if (where.key_env) {
    gateway_.key = key_in_variable(*where.key_env);
  }
  if (!gateway_.key.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, gateway_.key.c_str());
  }
  if (!gateway_.pin.empty()) {
    // Its certificate need not name this address. libcurl checks a pin whatever else is off.
    curl_easy_setopt(curl, CURLOPT_PINNEDPUBLICKEY, ("sha256//" + gateway_.pin).c_str());
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
  } else if (where.ca_file) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, where.ca_file->c_str());
  }
  // A proxy would read a key that is sent without TLS, and does not reach a home network.
  const std::string host = read_url(url()).host;
  if (url().starts_with("http:") || !gateway_.pin.empty() || config::is_private(host)) {
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
  }
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, patience_seconds);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
}

std::string GatewayClient::call(const std::string& path, const char* body) const {
  CURL* curl = curl_.get();
  std::string reply;
  std::array<char, CURL_ERROR_SIZE> cause{};
  curl_easy_setopt(curl, CURLOPT_URL, (url() + path).c_str());
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
  curl_easy_setopt(curl, CURLOPT_HTTPGET, body == nullptr ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause.data());
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  if (code != CURLE_OK) {
    throw std::runtime_error(fmt::format(
        "no gateway answers at {} ({}); {}", url(),
        printable(cause[0] != 0 ? cause.data() : curl_easy_strerror(code)), advice_for(code)));
  }
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  if (status != 200) {
    refuse(status, std::move(reply));
  }
  return reply;
}

void GatewayClient::refuse(long status, std::string body) const {
  if (status == 401) {
    throw std::runtime_error(fmt::format(
        "the gateway at {} {}; give one with --key-env, or on its own machine run this without "
        "options, as its user or with sudo",
        url(), gateway_.key.empty() ? "needs a key" : "refuses the key"));
  }
  std::string message;
  try {
    const api::Document document(std::move(body));
    message = printable(api::Field(document)["error"]["message"].text().substr(0, 1000));
  } catch (const api::Error&) {
    message = "it may not be Headgate";
  }
  throw std::runtime_error(fmt::format("{} answers with status {}: {}", url(), status, message));
}

}  // namespace headgate::cli
