#include "gateway/fleet.h"

#include <boost/asio/io_context.hpp>
#include <fmt/format.h>

#include <set>

#include "gateway/backends/remote_link.h"
#include "gateway/backends/server_engine.h"
#include "gateway/backends/token_engine.h"
#include "gateway/text/codec.h"

namespace headgate::gateway {

using State = backends::Engine::State;

Fleet::Fleet(boost::asio::io_context& io, const std::filesystem::path& executable, Queue& queue,
             metrics::Metrics& metrics)
    : io_(io),
      queue_(queue),
      metrics_(metrics),
      workers_(io, executable, {}),
      keeper_(io.get_executor(), queue) {}

Clouds Fleet::prepare(const config::Config& next) const {
  Clouds clouds;
  for (const config::Cloud& cloud : next.cloud) {
    config::check_cloud(cloud, next.engines);  // the file does not know planned engines
    const auto known = find_cloud(cloud.name);
    clouds.push_back(known && known->config == cloud ? known : std::make_shared<CloudEntry>(cloud));
  }
  for (const config::Engine& engine : next.engines) {
    if (engine.type == config::EngineType::openai) {
      const backends::Destination trial(engine.name, engine.endpoint, {});
    }
  }
  return clouds;
}

void Fleet::configure(const std::vector<config::Engine>& engines, Clouds clouds) {
  const auto config_of = [this](router::EngineId id) { return members_[id].config; };
  const std::vector<router::EngineId> before = std::exchange(present_, {});
  std::vector<router::EngineId> gone;
  std::ranges::copy_if(before, std::back_inserter(gone), [&](router::EngineId id) {
    return std::ranges::count(engines, config_of(id)) == 0;
  });
  std::set<std::string_view> paused_names;
  for (const router::EngineId id : gone) {
    if (paused(id)) {
      paused_names.insert(config(id).name);
    }
  }
  std::ranges::for_each(gone, std::bind_front(&Keeper::retire, &keeper_));
  workers_.set_engines(engines);
  for (const config::Engine& entry : engines) {
    const auto kept = std::ranges::find(before, entry, config_of);
    present_.push_back(kept != before.end() ? *kept : add(entry));
    if (paused_names.contains(entry.name)) {
      keeper_.set_paused(present_.back(), true);
    }
  }
  clouds_ = std::move(clouds);
  for (const auto& cloud : clouds_) {
    metrics_.add_engine(cloud->config.name);
  }
  group_by_model();
  // Last, so that the requests which wait for them find their successors.
  std::ranges::for_each(gone, std::bind_front(&Queue::retire, &queue_));
  keeper_.settle();
}

void Fleet::set_paused(std::span<const router::EngineId> ids, bool paused) {
  for (const router::EngineId id : ids) {
    keeper_.set_paused(id, paused);
  }
  keeper_.settle();
}

router::EngineId Fleet::add(const config::Engine& entry) {
  metrics_.add_engine(entry.name);
  const router::EngineId id = queue_.add_engine(entry);
  Member& member = members_.emplace_back(Member{.config = entry});
  if (entry.type == config::EngineType::openai) {
    member.engine =
        std::make_unique<backends::ServerEngine>(io_.get_executor(), entry, observer_for(id));
  } else {
    member.engine = std::make_unique<backends::TokenEngine>(
        entry.is_child() ? workers_.link_to(entry) : backends::link_to_box(io_, entry),
        observer_for(id));
  }
  keeper_.add(member.config, *member.engine);
  return id;
}

std::string Fleet::failure(router::EngineId id) const {
  return condition(id) == Condition::down ? keeper_.obstacle(id) : "";
}

backends::Engine::Observer Fleet::observer_for(router::EngineId id) {
  const auto changed = [this, id] {
    keeper_.changed();
    if (engine(id).state() == State::up) {
      queue_.engine_up(id, *engine(id).hello());
    } else if (engine(id).state() == State::down) {
      queue_.engine_down(id);
    }
  };
  return {.make_codec = std::bind_front(&Fleet::codec_for, this),
          .changed = changed,
          .restarted = [this, id] { metrics_.engine_restarted(engine(id).name()); },
          .cache_changed = std::bind_front(&Queue::cache_changed, &queue_, id),
          .load_changed = std::bind_front(&Queue::load_changed, &queue_, id),
          .released = std::bind_front(&Keeper::released, &keeper_, id)};
}

void Fleet::group_by_model() {
  for (Model& model : models_) {
    model.engines.clear();
    model.servers.clear();
    model.clouds.clear();
  }
  for (const router::EngineId id : present_) {
    const config::Engine& config = members_[id].config;
    const auto known = std::ranges::find(models_, config.model, &Model::name);
    Model& model =
        known != models_.end() ? *known : models_.emplace_back(Model{.name = config.model});
    model.engines.push_back(id);
    if (config.type == config::EngineType::openai) {
      model.servers.push_back(id);
    }
  }
  for (const auto& cloud : clouds_) {
    find_model(cloud->config.model).clouds.push_back(cloud);
  }
}

void Fleet::stop() {
  keeper_.stop();
  for (const Member& member : members_) {
    member.engine->stop();
  }
}

std::shared_ptr<const text::Codec> Fleet::codec_for(const protocol::TextAssets& assets) {
  std::erase_if(codecs_, [](const KnownCodec& known) { return known.codec.expired(); });
  const auto known = std::ranges::find(codecs_, assets, &KnownCodec::assets);
  if (auto codec = known != codecs_.end() ? known->codec.lock() : nullptr) {
    return codec;
  }
  auto codec = std::make_shared<const text::Codec>(assets);
  codecs_.push_back({assets, codec});
  return codec;
}

std::vector<const Model*> Fleet::models() const {
  std::vector<const Model*> served;
  for (const Model& model : models_) {
    if (!model.engines.empty()) {
      served.push_back(&model);
    }
  }
  return served;
}

std::shared_ptr<const CloudEntry> Fleet::find_cloud(std::string_view name) const {
  const auto found =
      std::ranges::find_if(clouds_, [&](const auto& cloud) { return cloud->config.name == name; });
  return found != clouds_.end() ? *found : nullptr;
}

Model& Fleet::find_model(std::string_view name) {
  std::vector<std::string_view> names;
  for (Model& model : models_) {
    if (model.engines.empty()) {
      continue;
    }
    if (model.name == name || model.engines.size() == present_.size()) {
      return model;
    }
    names.push_back(model.name);
  }
  throw api::Error(
      404, "model_not_found",
      fmt::format("there is no model '{}'; the models are {}", name, fmt::join(names, ", ")),
      "model");
}

router::EngineId Fleet::find_engine(std::span<const router::EngineId> among,
                                    std::string_view name) const {
  std::vector<std::string_view> names;
  for (const router::EngineId id : among) {
    if (engine(id).name() == name) {
      return id;
    }
    names.push_back(engine(id).name());
  }
  throw api::Error(400, "engine_not_found",
                   fmt::format("the engine must be one of {}", fmt::join(names, ", ")));
}

std::shared_ptr<const text::Codec> Fleet::codec(const Model& model) const {
  for (const router::EngineId id : model.engines) {
    if (auto codec = engine(id).codec()) {
      return codec;
    }
  }
  return nullptr;
}

std::optional<std::int32_t> Fleet::context(const Model& model) const {
  std::optional<std::int32_t> largest;
  for (const router::EngineId id : model.engines) {
    const protocol::Hello* hello = engine(id).hello();
    const bool stated = hello != nullptr && hello->context > 0;
    largest = std::max(largest, stated ? hello->context : config(id).settings.context);
  }
  return largest;
}

std::string Fleet::failures(const Model& model) const {
  std::vector<std::string> causes;
  for (const router::EngineId id : model.engines) {
    if (const std::string cause = keeper_.obstacle(id); !cause.empty()) {
      causes.push_back(fmt::format("{} is down: {}", engine(id).name(), cause));
    }
  }
  return fmt::format("{}", fmt::join(causes, "; "));
}

bool Fleet::context_may_grow(const Model& model) const {
  return std::ranges::any_of(model.engines, [this](router::EngineId id) {
    return engine(id).state() == State::loading && engine(id).hello() == nullptr &&
           !config(id).settings.context;
  });
}

}  // namespace headgate::gateway
