// Each trained drafter in a whole engine, on the reference device.

#include <gtest/gtest.h>

#include "tests/engines/device/forwarding_device.h"
#include "tests/engines/device/tiny_models.h"
#include "tests/engines/runtime/rig.h"
#include "tests/engines/speculation/tiny_drafters.h"

namespace headgate::engine {
namespace {

// Any drafter that draws with the same noise is often right.
protocol::Generate sampled(unsigned id, int length) {
  protocol::Generate request = request_of(id, length, likely_tokens);
  request.sampling = {.temperature = 0.03F, .top_p = 0.95F, .seed = id};
  return request;
}

// It takes the likely tokens by falling bias, each of them once, so no look-up can guess them.
protocol::Generate greedy(unsigned id, int length) {
  protocol::Generate request = request_of(id, length, likely_tokens);
  request.sampling = {.temperature = 0, .presence_penalty = 2};
  for (Token token = 0; token < likely_tokens; ++token) {
    request.sampling.logit_bias.push_back(
        {token, 0.1F * ((token + 3 * id) * (2 * id + 1) % likely_tokens)});
  }
  return request;
}

// Three at once, and then a turn that goes on from the first, and one that branches off it.
std::map<protocol::RequestId, Answer> converse(Rig& rig,
                                               protocol::Generate (*make)(unsigned, int)) {
  for (const protocol::Generate& request : {make(1, 55), make(2, 3), make(3, 20)}) {
    rig.engine.receive(request);
  }
  rig.drain();
  protocol::Generate next = make(4, 5);
  std::vector<Token> history = make(1, 55).prompt;
  std::ranges::copy(rig.answers[1].tokens, std::back_inserter(history));
  next.prompt.insert(next.prompt.begin(), history.begin(), history.end());
  protocol::Generate branch = next;
  branch.id = 5;
  branch.prompt.back() ^= 1;
  rig.engine.receive(next);
  rig.engine.receive(branch);
  rig.drain();
  return rig.answers;
}

using Case = std::tuple<DrafterKind, ModelSpec (*)()>;

class Drafting : public testing::TestWithParam<Case> {
 protected:
  const GuessableWeights target{std::get<1>(GetParam())(), 1};
  const std::unique_ptr<DrafterSource> drafter = tiny_drafter(target, std::get<0>(GetParam()));
};

TEST_P(Drafting, LeavesEveryTokenAsItWasAndSavesSteps) {
  for (const auto make : {greedy, sampled}) {
    Rig plain(target, {.chunk = 19});
    const auto expected = converse(plain, make);
    for (const bool overlap : {false, true}) {
      SCOPED_TRACE(testing::Message() << "greedy " << (make == greedy) << ", overlap " << overlap);
      Rig rig(target,
              {.chunk = 19, .overlap = overlap, .tentative_rows = 16, .drafter = drafter.get()});
      const auto answers = converse(rig, make);
      for (const auto& [id, answer] : expected) {
        EXPECT_EQ(answer.tokens.size(), likely_tokens) << answer.failure;
        EXPECT_EQ(answers.at(id).tokens, answer.tokens) << id;
        EXPECT_EQ(answers.at(id).logprobs, answer.logprobs) << id;
      }
      EXPECT_GT(answers.at(4).cached_tokens, 63);
      const auto [verified, accepted] = rig.draft_counts();
      EXPECT_GT(accepted, 20) << verified;  // of 80 tokens
      EXPECT_GT(verified, accepted);
    }
  }
}

TEST(Drafters, WorkOnAnEightBitCache) {
  ModelSpec spec = tiny_hybrid();
  spec.attention.cache = CacheType::i8;
  const GuessableWeights target(spec, 1);
  const auto expected = Rig(target, {}).serve(sampled(1, 40)).tokens;
  for (const DrafterKind kind : {DrafterKind::mtp, DrafterKind::dflash2}) {
    const auto drafter = tiny_drafter(target, kind);
    Rig rig(target, {.tentative_rows = 16, .drafter = drafter.get()});
    EXPECT_EQ(rig.serve(sampled(1, 40)).tokens, expected);
    EXPECT_GT(rig.draft_counts().accepted, 2);
  }
}

class CountingDevice final : public ForwardingDevice {
 public:
  CountingDevice() : ForwardingDevice(open_reference_device()) {}

  Buffer allocate(std::size_t size) override {
    bytes += size;
    return ForwardingDevice::allocate(size);
  }
  std::unique_ptr<Matrix> load(std::span<const WeightSource* const> stack) override {
    bytes += stack.size() * matrix_bytes(stack.front()->shape());
    return ForwardingDevice::load(stack);
  }

  std::size_t bytes = 0;
};

TEST_P(Drafting, TakesTheMemoryThatItMeasures) {
  const Capacity capacity{.step_tokens = 90,
                          .sequences = 3,
                          .outputs = 20,
                          .context = 128,
                          .pages = 5,
                          .state_slots = 3};
  CountingDevice device;
  Model model(device, target, capacity);
  device.bytes = 0;
  const auto loaded = drafter->load(model, capacity);
  const Footprint footprint = drafter->measure(device, capacity);
  const double measured = footprint.weights + footprint.scratch + 5 * footprint.page;
  EXPECT_NEAR(device.bytes, measured, 256);  // RoPE's frequencies are not counted
}

std::string name_of(const testing::TestParamInfo<Case>& info) {
  constexpr std::array kinds = {"Mtp_", "DFlash_", "DFlash2_"};
  const auto [kind, make_spec] = info.param;
  const std::string model = make_spec().architecture;
  return kinds[static_cast<int>(kind)] + model.substr(model.find(' ') + 1);
}

INSTANTIATE_TEST_SUITE_P(
    , Drafting,
    testing::Values(Case{DrafterKind::mtp, tiny_dense}, Case{DrafterKind::mtp, tiny_hybrid},
                    Case{DrafterKind::mtp, tiny_experts}, Case{DrafterKind::dflash, tiny_dense},
                    Case{DrafterKind::dflash, tiny_hybrid}, Case{DrafterKind::dflash2, tiny_dense},
                    Case{DrafterKind::dflash2, tiny_hybrid}),
    name_of);

TEST(Mtp, DraftsSeveralTokensDeepThatStand) {
  const GuessableWeights target(tiny_hybrid(), 1);
  const auto drafter = tiny_drafter(target, DrafterKind::mtp);
  Rig rig(target, {.tentative_rows = 16, .drafter = drafter.get()});
  protocol::Generate request = request_of(1, 10, 100);
  request.sampling = {.temperature = 0.02F, .seed = 1};
  rig.serve(request);
  // Drafts one token deep could not make up more than half of the tokens.
  EXPECT_GT(rig.draft_counts().accepted, 65);
}

// A drafter's pages are shared with the target's, through the prefix cache.
class PositionGuard final : public ForwardingDevice {
 public:
  explicit PositionGuard(int& passes)
      : ForwardingDevice(open_reference_device()), passes_(passes) {}

  void submit(const std::function<void()>& work, std::span<const std::byte> report) override {
    firsts_.clear();
    ForwardingDevice::submit(work, report);
  }

  void begin_pass(const Batch& batch) override {
    std::vector<SequenceStep> sequences(batch.sequences.begin(), batch.sequences.end());
    for (const Link& link : batch.links) {
      if (link.entry == Link::Entry::position) {
        EXPECT_LE(link.value(), sequences[link.index].position);
        sequences[link.index].position = link.value();
      }
    }
    for (const SequenceStep& step : sequences) {
      const auto [first, is_targets] = firsts_.try_emplace(step.pages.data(), step.position);
      passes_ += is_targets ? 0 : 1;
      EXPECT_GE(step.position, first->second);
      EXPECT_LE(pages_for(step.position + step.count), std::ssize(step.pages));
    }
    ForwardingDevice::begin_pass(batch);
  }

 private:
  int& passes_;
  std::map<const std::int32_t*, int> firsts_;  // the target's position, by a sequence's pages
};

TEST(Drafters, WriteNeitherBeforeAPartNorPastItsPages) {
  const GuessableWeights target(tiny_dense(), 1);
  for (const DrafterKind kind : {DrafterKind::mtp, DrafterKind::dflash}) {
    const auto drafter = tiny_drafter(target, kind);
    int passes = 0;
    Rig rig(
        target,
        {.chunk = 19, .overlap = true, .tentative_rows = 16, .drafter = drafter.get(), .open = [&] {
           return std::make_unique<PositionGuard>(passes);
         }});
    converse(rig, sampled);
    EXPECT_GT(passes, 50);
  }
}

}  // namespace
}  // namespace headgate::engine
