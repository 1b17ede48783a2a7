// The back ends of a configuration, grouped by the model that they serve. It starts the engines and
// keeps the queue told of their health.
#pragma once

#include <deque>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.h"
#include "gateway/backends/child_engine.h"
#include "gateway/backends/cloud.h"
#include "gateway/backends/process.h"
#include "gateway/queue.h"
#include "metrics/metrics.h"

namespace headgate::gateway {

struct CloudEntry {
  const config::Cloud& config;
  backends::Cloud backend;
};

struct Model {
  std::string name;
  std::vector<router::EngineId> engines;
  std::vector<CloudEntry> clouds;  // in order of preference
};

class Fleet {
 public:
  Fleet(boost::asio::io_context& io, const config::Config& config,
        const std::filesystem::path& executable, Queue& queue, metrics::Metrics& metrics);

  void stop();

  const std::vector<Model>& models() const { return models_; }
  backends::ChildEngine& engine(router::EngineId id) { return engines_.at(id); }

  // The only model answers to any name. Both throw an api::Error that lists the choices.
  const Model& find_model(std::string_view name) const;
  router::EngineId find_engine(const Model& model, std::string_view name) const;

  // Both are empty until one of the model's engines has been up.
  std::shared_ptr<const text::Codec> codec(const Model& model) const;
  std::optional<std::int32_t> context(const Model& model) const;

  // Why each of the model's engines that is down is so.
  std::string failures(const Model& model) const;

  // Whether an engine is still in its first start.
  bool loading() const { return any(backends::ChildEngine::State::loading); }

  bool healthy() const { return !loading() && any(backends::ChildEngine::State::up); }

 private:
  struct KnownCodec {
    protocol::TextAssets assets;
    std::shared_ptr<const text::Codec> codec;
  };

  bool any(backends::ChildEngine::State state) const;
  void group_by_model(const config::Config& config);
  std::shared_ptr<const text::Codec> codec_for(const protocol::TextAssets& assets);
  void report_health(router::EngineId id);

  Queue& queue_;
  backends::RuntimeFolder sockets_;
  std::vector<Model> models_;
  std::vector<KnownCodec> codecs_;
  std::deque<backends::ChildEngine> engines_;  // by EngineId
};

}  // namespace headgate::gateway
