// The engine proper: runs the scheduler's chunks through the model, draws tokens, and reports them.
#pragma once

#include <vector>

#include "engines/common/checkpoint/checkpoint.h"
#include "engines/common/runtime/memory_plan.h"
#include "engines/common/runtime/scheduler.h"
#include "engines/protocol/engine.h"

namespace headgate::engine {

class StepLoop final : public protocol::Engine {
 public:
  // Loads the model, and times a few steps of it.
  StepLoop(const Policy& policy, std::unique_ptr<Device> device, const ModelWeights& weights,
           const MemoryPlan& plan, GenerationSettings settings);

  protocol::Hello hello() const override;
  void receive(protocol::GatewayMessage message) override;
  bool busy() const override;
  std::vector<protocol::EngineMessage> step() override;

  // Pages that no request holds.
  int available_pages() const { return scheduler_.available_pages(); }

 private:
  void measure_pace();
  void learn_pace(Seconds elapsed, int prefill_tokens);
  void run(const std::vector<Chunk>& chunks);
  std::vector<Drawn> compute(const Batch& batch, std::span<const Draw> draws);
  void emit(Sequence& sequence, const Drawn& drawn);

  std::unique_ptr<Device> device_;
  Model model_;
  Capacity capacity_;
  GenerationSettings settings_;
  Scheduler scheduler_;
  Pace pace_;
  protocol::Load reported_;
  std::vector<protocol::EngineMessage> outbox_;
};

}  // namespace headgate::engine
