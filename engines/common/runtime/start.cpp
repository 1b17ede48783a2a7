#include "engines/common/runtime/start.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "engines/common/device/host_limits.h"
#include "engines/common/runtime/card_watch.h"
#include "engines/common/runtime/step_loop.h"
#include "engines/common/speculation/drafters.h"

namespace headgate::engine {
namespace {

// The step loop, with the program that has to outlive it.
class StartedEngine final : public protocol::Engine {
 public:
  StartedEngine(const Policy& policy, const EngineOptions& options, Hardware& hardware)
      : open_(options) {
    Program program = open_.program();
    const std::vector<Seat> seats = hardware.inspect(program);
    const MemoryPlan plan =
        plan_memory(seats, program, demand_of(policy, options, free_host_bytes()));
    if (!plan.with_drafter) {
      program.drafter = nullptr;
    }
    spdlog::info("{} on {}{} takes up to {}", policy.name(), fmt::join(options.devices, ", "),
                 plan.with_drafter ? fmt::format(", with its {},", program.drafter->name()) : "",
                 plan.describe());
    for (const std::string& note : plan.notes) {
      spdlog::info("{}: {}", policy.name(), note);
    }
    loop_.emplace(policy, hardware.load(program, plan.capacity), program, plan, open_.settings());
    if (!options.cards.empty()) {
      cards_.emplace(options.cards);  // only now, because loading sets environment variables
    }
  }

  protocol::Hello hello() const override { return loop_->hello(); }
  void receive(protocol::GatewayMessage message) override { loop_->receive(std::move(message)); }
  bool busy() const override { return loop_->busy(); }
  std::vector<protocol::EngineMessage> step() override { return loop_->step(); }

  std::optional<protocol::Vitals> vitals() const override {
    std::optional<protocol::Vitals> vitals = loop_->vitals();
    if (cards_) {
      vitals->cards = cards_->latest();
    }
    return vitals;
  }

 private:
  OpenProgram open_;
  std::optional<StepLoop> loop_;
  std::optional<CardWatch> cards_;
};

}  // namespace

OpenProgram::OpenProgram(const EngineOptions& options)
    : checkpoint_(open_checkpoint(options.checkpoint, options.quantize)),
      settings_(checkpoint_->generation()),
      drafter_(options.speculation ? open_drafter(*checkpoint_, settings_, options.drafter)
                                   : nullptr),
      view_({*checkpoint_, drafter_.get(), settings_.token_count, settings_.stop_tokens},
            options.kv_cache_q8 ? cache_view(CacheType::i8) : View()) {}

MemoryDemand demand_of(const Policy& policy, const EngineOptions& options,
                       std::size_t free_host_bytes) {
  return {.context = options.context,
          .concurrency = options.max_concurrency.value_or(policy.default_concurrency()),
          .prefill_tokens = policy.most_prefill_tokens(),
          .sharers = options.devices.front() == "cpu" || options.sharers > 1 ? options.sharers : 0,
          .speculation = options.speculation,
          .host_cache = options.host_cache,
          .free_host_bytes = free_host_bytes,
          .engines = options.engines};
}

std::unique_ptr<protocol::Engine> start_engine(const Policy& policy, const EngineOptions& options,
                                               Hardware& hardware) {
  return std::make_unique<StartedEngine>(policy, options, hardware);
}

}  // namespace headgate::engine
