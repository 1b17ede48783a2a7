// The back ends of the present configuration, grouped by the model that they serve. It makes the
// engines and keeps the queue told of their health. Its Keeper says when each is loaded.
//
// Ids, engines and models stay valid for as long as the fleet lives, whatever configuration
// follows.
#pragma once

#include <algorithm>
#include <deque>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.h"
#include "gateway/backends/child_link.h"
#include "gateway/backends/cloud.h"
#include "gateway/backends/engine.h"
#include "gateway/backends/estimator.h"
#include "gateway/keeper.h"
#include "gateway/queue.h"
#include "metrics/metrics.h"

namespace headgate::gateway {

struct CloudEntry {
  explicit CloudEntry(config::Cloud entry) : config(std::move(entry)), backend(config) {}

  config::Cloud config;
  backends::Cloud backend;
};

using Clouds = std::vector<std::shared_ptr<const CloudEntry>>;  // in order of preference

struct Model {
  bool is_server(router::EngineId id) const { return std::ranges::count(servers, id) > 0; }

  std::string name;
  std::vector<router::EngineId> engines;  // none once it has left the configuration
  std::vector<router::EngineId> servers;  // those engines that are other programs, and take text
  Clouds clouds;
  backends::Estimator estimator;
};

class Fleet {
 public:
  // It is empty until it is configured.
  Fleet(boost::asio::io_context& io, const std::filesystem::path& executable, Queue& queue,
        metrics::Metrics& metrics);

  // All of a configuration that can fail, so that a failure changes nothing. Throws.
  Clouds prepare(const config::Config& next) const;

  // An engine whose entry is unchanged goes on as it is. Any other finishes its requests and then
  // stops, and new engines of this machine wait for that, since they may need its card. One
  // that has the name of a paused engine is paused too.
  void configure(const std::vector<config::Engine>& engines, Clouds clouds);

  void stop();

  const std::vector<router::EngineId>& engines() const { return present_; }
  backends::Engine& engine(router::EngineId id) const { return *members_.at(id).engine; }
  const config::Engine& config(router::EngineId id) const { return members_.at(id).config; }
  Condition condition(router::EngineId id) const { return keeper_.condition(id); }
  std::string failure(router::EngineId id) const;  // empty unless it is down
  const Clouds& clouds() const { return clouds_; }
  std::vector<const Model*> models() const;

  bool paused(router::EngineId id) const { return keeper_.paused(id); }
  void set_paused(std::span<const router::EngineId> ids, bool paused);

  // Null if no cloud has that name.
  std::shared_ptr<const CloudEntry> find_cloud(std::string_view name) const;

  // The only model answers to any name. Both throw an api::Error that lists the choices.
  Model& find_model(std::string_view name);
  router::EngineId find_engine(std::span<const router::EngineId> among,
                               std::string_view name) const;

  // Both are empty until one of the model's engines has been up, unless a context is configured.
  std::shared_ptr<const text::Codec> codec(const Model& model) const;
  std::optional<std::int32_t> context(const Model& model) const;

  // Why each of the model's engines that is down is so.
  std::string failures(const Model& model) const;

  // Whether one of its engines has yet to state a context, which may be longer than the others'.
  bool context_may_grow(const Model& model) const;

  bool healthy() const { return keeper_.healthy(); }

 private:
  struct Member {
    config::Engine config;
    std::unique_ptr<backends::Engine> engine;
  };

  struct KnownCodec {
    protocol::TextAssets assets;
    std::weak_ptr<const text::Codec> codec;
  };

  router::EngineId add(const config::Engine& entry);
  void group_by_model();
  std::shared_ptr<const text::Codec> codec_for(const protocol::TextAssets& assets);
  backends::Engine::Observer observer_for(router::EngineId id);

  boost::asio::io_context& io_;
  Queue& queue_;
  metrics::Metrics& metrics_;
  backends::Workers workers_;
  std::vector<KnownCodec> codecs_;
  std::deque<Member> members_;  // by EngineId
  std::vector<router::EngineId> present_;
  std::deque<Model> models_;
  Clouds clouds_;
  Keeper keeper_;
};

}  // namespace headgate::gateway
