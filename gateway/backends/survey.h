// Asks another program's server what it is, what it serves and how busy it is. docs/servers.md
// lists what each kind is asked.
#pragma once

#include <boost/json/value.hpp>

#include <optional>
#include <stdexcept>
#include <string>

#include "config/config.h"
#include "gateway/api/upstream.h"
#include "gateway/backends/server_facts.h"
#include "gateway/backends/transfer.h"

namespace headgate::backends {

struct Survey {
  api::Upstream upstream;
  protocol::Hello hello;  // `device` names the kind
  std::optional<protocol::Load> load;
};

// The server answers, but has yet to load its model.
struct StillLoading : std::runtime_error {
  StillLoading() : runtime_error("it is loading its model") {}
};

// A whole response, of a size that suits a list or a page of metrics.
Task<http::Response> fetch(const http::Client& client, http::RequestHead head,
                           std::string body = {});

class Surveyor {
 public:
  // Both outlive it.
  Surveyor(const config::Engine& config, const Destination& destination, http::Timeouts timeouts);

  // `known` is the last survey, if the server has been up ever since. The configuration's settings
  // win over what is found. Throws if the server cannot serve, with a message that is fit for a
  // log.
  Task<Survey> survey(std::optional<Survey> known) const;

  // Looks closer, but has no model loaded. Throws as `survey` does.
  Task<ServerFacts> inspect() const;

 private:
  Task<Survey> discover(std::optional<Survey> known, bool may_load) const;
  // The body of a 200, and nothing after any other answer or none.
  Task<std::optional<std::string>> try_get(std::string path) const;
  Task<boost::json::value> list_models() const;
  Task<> ask_llama_cpp(Survey& found, bool may_load) const;
  Task<> ask_sglang(Survey& found, bool first) const;
  Task<boost::json::value> demand(std::string path, std::string body) const;
  Task<> check_ollama_runs_it(std::string model) const;
  Task<> ask_ollama(Survey& found, bool may_load) const;
  Task<boost::json::value> show_ollama_model(const std::string& model) const;
  Task<> read_gauges(Survey& found, std::string path) const;
  Task<> inspect_llama_cpp(ServerFacts& facts) const;
  Task<> inspect_sglang(ServerFacts& facts) const;

  const config::Engine& config_;
  const Destination& destination_;
  std::string api_path_;  // below the server's root
  http::Client root_;
};

}  // namespace headgate::backends
