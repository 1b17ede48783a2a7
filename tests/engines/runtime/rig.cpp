#include "tests/engines/runtime/rig.h"

#include <gtest/gtest.h>

#include <utility>

#include "tests/engines/device/tiny_models.h"

namespace headgate::engine {
namespace {

// Chunks of one size and an order by length or by arrival, whatever the time.
class FixedChunks final : public Policy {
 public:
  explicit FixedChunks(const Setting& setting) : pacing_(setting.order->pacing()) {
    pacing_.least_prefill_tokens = setting.chunk;
    pacing_.length_weight = setting.shortest_first ? 1e6 : 0;
    pacing_.patience = std::chrono::hours(1);
  }

  std::string_view name() const override { return "fixed"; }
  int default_concurrency() const override { return 1; }
  int most_prefill_tokens() const override { return pacing_.least_prefill_tokens; }
  Pacing pacing() const override { return pacing_; }

 private:
  Pacing pacing_;
};

MemoryPlan plan_of(const ModelSpec& spec, const Setting& setting) {
  const int live = spec.count(Mixer::delta_net) > 0 ? setting.concurrency : 0;
  const int outputs = setting.concurrency + setting.tentative_rows;
  MemoryPlan plan{.capacity = {.step_tokens = setting.chunk + outputs,
                               .sequences = setting.concurrency,
                               .outputs = outputs,
                               .context = setting.context,
                               .pages = setting.pages,
                               .state_slots = 3 * live,
                               .tentative_rows = setting.tentative_rows},
                  .live_states = live,
                  .saved_states = 2 * live,
                  .host_bytes = setting.host_bytes};
  if (setting.change_plan) {
    setting.change_plan(plan);
  }
  return plan;
}

}  // namespace

Rig::Rig(const ModelWeights& weights, const Setting& setting)
    : Rig(setting, {weights, setting.drafter, weights.spec().vocabulary - 2, setting.stop_tokens},
          plan_of(weights.spec(), setting)) {}

Rig::Rig(const Setting& setting, const Program& program, const MemoryPlan& plan)
    : policy_(std::make_unique<FixedChunks>(setting)),
      engine(*policy_,
             setting.ranks ? setting.ranks(program, plan.capacity)
                           : one_rank(setting.open(), program, plan.capacity),
             program, plan,
             {.stop_tokens = program.stop_tokens, .token_count = program.token_count},
             {.overlap = setting.overlap, .costs = StepCosts(0.001, 0.001)}) {}

void Rig::step() {
  ++steps_;
  for (protocol::EngineMessage& message : engine.step()) {
    if (const auto* started = std::get_if<protocol::Started>(&message)) {
      EXPECT_EQ(std::exchange(answers[started->id].cached_tokens, started->cached_tokens), -1);
    } else if (const auto* output = std::get_if<protocol::Output>(&message)) {
      record(*output);
    } else if (const auto* failure = std::get_if<protocol::Failure>(&message)) {
      answers[failure->id.value()].failure = failure->message;
    } else if (const auto* news = std::get_if<protocol::Load>(&message)) {
      load = *news;
    }
  }
}

void Rig::drain() {
  while (engine.busy()) {
    step();
  }
}

Rig::DraftCounts Rig::draft_counts() const {
  const protocol::Vitals vitals = engine.vitals().value();
  return {vitals.drafted_tokens, vitals.accepted_tokens};
}

Answer Rig::serve(const protocol::Generate& request) {
  engine.receive(request);
  drain();
  return answers.extract(request.id).mapped();
}

void Rig::record(const protocol::Output& output) {
  Answer& answer = answers[output.id];
  EXPECT_FALSE(answer.finish);
  answer.first_step = answer.tokens.empty() ? steps_ : answer.first_step;
  answer.tokens.insert(answer.tokens.end(), output.tokens.begin(), output.tokens.end());
  answer.logprobs.insert(answer.logprobs.end(), output.logprobs.begin(), output.logprobs.end());
  answer.bursts.push_back(static_cast<int>(output.tokens.size()));
  answer.finish = output.finish;
}

protocol::Generate recital(const std::vector<Token>& cycle, int max_tokens) {
  protocol::Generate request = request_of(1, 60, max_tokens);
  request.sampling = {.temperature = 0, .frequency_penalty = 100};
  for (float bias = 9000; const Token token : cycle) {
    request.sampling.logit_bias.push_back({token, bias});
    bias -= 90.0F / cycle.size();
  }
  std::ranges::generate(request.prompt,
                        [&, next = 0]() mutable { return cycle[next++ % cycle.size()]; });
  return request;
}

void expect_to_resume_anywhere(Rig& rig, protocol::Generate request, const Answer& whole) {
  ASSERT_GT(whole.tokens.size(), 1);
  for (int cut = 1; cut < std::ssize(whole.tokens); ++cut) {
    SCOPED_TRACE(testing::Message() << "cut after " << cut);
    request.prompt.push_back(whole.tokens[cut - 1]);
    request.resumed = cut;
    const Answer rest = rig.serve(request);
    EXPECT_EQ(rest.tokens, std::vector(whole.tokens.begin() + cut, whole.tokens.end()));
    EXPECT_EQ(rest.logprobs, std::vector(whole.logprobs.begin() + cut, whole.logprobs.end()));
    EXPECT_EQ(rest.finish, whole.finish);
  }
}

protocol::Generate request_of(unsigned id, int length, int max_tokens) {
  return {.id = id,
          .prompt = random_tokens(length, 100, id),
          .max_tokens = max_tokens,
          .sampling = {.temperature = 0.8F, .top_p = 0.95F, .frequency_penalty = 0.2F, .seed = id},
          .top_logprobs = 1};
}

}  // namespace headgate::engine
