// The engine proper: queues the scheduler's steps on the ranks, and reports the tokens that come
// back. On a device that works by itself it plans and queues a step while the one before it runs.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "engines/common/checkpoint/checkpoint.h"
#include "engines/common/runtime/memory_plan.h"
#include "engines/common/runtime/step_builder.h"
#include "engines/common/runtime/warm_up.h"
#include "engines/protocol/engine.h"

namespace headgate::engine {

// For runs that must not depend on the device or on time.
struct LoopOverrides {
  std::optional<bool> overlap;
  std::optional<StepCosts> costs;
};

class StepLoop final : public protocol::Engine {
 public:
  // The ranks have loaded `program` with the plan's capacity. Times a few steps. The program's
  // drafter, unlike its weights, has to outlive the loop.
  StepLoop(const Policy& policy, std::unique_ptr<Ranks> ranks, const Program& program,
           const MemoryPlan& plan, GenerationSettings settings,
           const LoopOverrides& overrides = {});

  protocol::Hello hello() const override;
  void receive(protocol::GatewayMessage message) override;
  bool busy() const override;
  std::vector<protocol::EngineMessage> step() override;
  std::optional<protocol::Vitals> vitals() const override;  // without cards

  const Scheduler& scheduler() const { return scheduler_; }

 private:
  using Clock = std::chrono::steady_clock;

  // A step that the host has not seen the end of.
  struct Flight {
    Step step;
    Clock::time_point queued;
  };

  void take(protocol::Generate request);
  void take(protocol::Cancel cancel);
  void take(protocol::Vocabulary vocabulary);
  std::optional<Guidance> guidance_for(const protocol::Generate& request) const;

  bool overlaps() const { return overrides_.overlap.value_or(timings_.pace.on_card()); }
  bool must_settle() const;
  void launch(const Schedule& schedule);
  void prepare(Sequence& sequence, const Part& part);
  void submit(const Step& step);
  void make_masks(const Step& step);
  void land();
  void settle();
  void learn(const Flight& flight);
  void take_tokens(Sequence& sequence, const Part& part, std::span<const Drawn> rows);
  bool has_ended(const Sequence& sequence) const;
  std::optional<protocol::Finish> finish_of(const Sequence& sequence) const;

  std::unique_ptr<Ranks> ranks_;
  Capacity capacity_;
  GenerationSettings settings_;
  LoopOverrides overrides_;
  std::shared_ptr<GuideSource> guide_source_;  // once the gateway has sent its vocabulary
  Timings timings_;
  Scheduler scheduler_;
  StepBuilder builder_;

  std::deque<Flight> flights_;
  Clock::time_point last_landing_;
  Report report_;  // of the last step that landed
  Masks masks_;
  std::vector<protocol::RequestId> ended_;  // but perhaps part of a flight, so not yet removed

  protocol::Vitals counts_;  // the part that the scheduler does not keep
  protocol::Load reported_;
  std::vector<protocol::EngineMessage> outbox_;
};

}  // namespace headgate::engine
