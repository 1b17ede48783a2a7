#include "cli/doctor/upstreams.h"

#include <boost/asio/io_context.hpp>

#include <algorithm>

#include "gateway/api/json.h"
#include "gateway/backends/cloud.h"
#include "gateway/backends/remote_link.h"
#include "gateway/backends/survey.h"
#include "net/url.h"

namespace headgate::doctor {
namespace {

using std::chrono::milliseconds;

protocol::Channel knock(boost::asio::io_context& io, const config::Engine& engine,
                        BoxFacts& facts) {
  protocol::Channel::Greeting greeting = backends::greeting_of(engine);
  greeting.knock = true;
  const auto closed = [&facts](const std::string& cause) {
    if (!facts.failure.empty()) {
      facts.failure = cause.empty() ? "it hung up" : cause;
    }
  };
  return protocol::Channel::dial(io, backends::address_of(engine), greeting,
                                 {.frame = [](std::string_view) {},
                                  .closed = closed,
                                  .opened = [&facts] { facts.failure.clear(); }});
}

Task<> ask_server(const config::Engine& engine, milliseconds patience, ServerFacts& facts) {
  try {
    const backends::Destination destination(engine.name, engine.endpoint, {});
    const backends::Surveyor surveyor(engine, destination, {patience, patience});
    facts.found = co_await surveyor.inspect();
    facts.failure.clear();
  } catch (const std::exception& error) {
    facts.failure = error.what();
    facts.loading = dynamic_cast<const backends::StillLoading*>(&error) != nullptr;
  }
}

// Nothing if the body is no list of models.
std::optional<bool> lists(std::string body, const std::string& model) {
  try {
    const api::Document document(std::move(body));
    for (const api::Field entry : api::Field(document)["data"].required().items()) {
      if (entry["id"].is(model)) {
        return true;
      }
    }
    return false;
  } catch (const api::Error&) {
    return std::nullopt;
  }
}

Task<> ask_cloud(const config::Cloud& cloud, milliseconds patience, CloudFacts& facts) {
  try {
    const backends::Destination destination(cloud.name, cloud.endpoint, {});
    const http::Client client =
        destination.client.under(destination.client.base_path(), {patience, patience});
    // Only its headers are sent, which put the key where this provider wants it.
    const api::UpstreamRequest blank(api::Request(), backends::Cloud(cloud).upstream());
    const auto get = [&](std::string path, std::string_view key) {
      http::Headers headers = blank.headers(key);
      std::erase_if(headers, [](const http::Header& header) { return header.name == "Accept"; });
      return backends::fetch(client, {"GET", std::move(path), std::move(headers)});
    };
    http::Response list = co_await get("/models", destination.key);
    facts.status = list.head.status;
    if (facts.status == 200) {
      facts.has_model = lists(std::move(list.body), cloud.upstream_model);
      const http::Response keyless = co_await get("/models", "");
      facts.open_to_all = keyless.head.status == 200;
    }
    // A list may come in pages, and may lack the aliases.
    if (facts.has_model == false) {
      const std::string path = "/models/" + net::percent_encoded(cloud.upstream_model);
      const http::Response single = co_await get(path, destination.key);
      facts.has_model = single.head.status == 200;
    }
    facts.failure.clear();
  } catch (const std::exception& error) {
    facts.failure = error.what();
  }
}

}  // namespace

Upstreams inspect_upstreams(const config::Config& config, milliseconds patience) {
  Upstreams facts;
  facts.boxes.resize(config.engines.size());
  facts.servers.resize(config.engines.size());
  facts.clouds.resize(config.cloud.size());
  boost::asio::io_context io(1);
  std::vector<protocol::Channel> knocks;
  for (std::size_t index = 0; index < config.engines.size(); ++index) {
    const config::Engine& engine = config.engines[index];
    if (engine.type == config::EngineType::remote) {
      knocks.push_back(knock(io, engine, facts.boxes[index]));
    } else if (engine.type == config::EngineType::openai) {
      spawn(io.get_executor(), ask_server(engine, patience, facts.servers[index]));
    }
  }
  for (std::size_t index = 0; index < config.cloud.size(); ++index) {
    spawn(io.get_executor(), ask_cloud(config.cloud[index], patience, facts.clouds[index]));
  }
  io.run_for(patience);
  return facts;
}

}  // namespace headgate::doctor
