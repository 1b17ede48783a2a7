// What a whole engine reuses from turn to turn, and what it tells the gateway of that.
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "engines/common/cpu/device.h"
#include "engines/common/model/random.h"
#include "engines/protocol/blocks.h"
#include "tests/engines/device/idle_device.h"
#include "tests/engines/device/tiny_models.h"
#include "tests/engines/runtime/rig.h"

namespace headgate::engine {
namespace {

using protocol::block_tokens;
using protocol::Generate;
using Tokens = std::vector<Token>;

int length_of(const Tokens& tokens) {
  return static_cast<int>(tokens.size());
}

std::unique_ptr<Device> open_idle_device() {
  return std::make_unique<IdleDevice>(/*asynchronous=*/false);
}

// A client and a template: a prompt is messages and then the opening of an answer.
class Chat {
 public:
  static inline const Tokens opening = {7, 8, 9};

  Chat(const ModelWeights& weights, const Setting& setting) : rig_(weights, setting) {}

  Tokens text(int length) { return random_tokens(length, 100, ++seed_); }

  // `points` are those before the end of the messages.
  Answer turn(const Tokens& messages, std::vector<int> points = {}, int max_tokens = 20) {
    Generate request = request_of(1, 0, max_tokens);
    request.prompt = messages + opening;
    request.save_points = std::move(points);
    request.save_points.push_back(length_of(messages));
    return rig_.serve(request);
  }

 private:
  Rig rig_;
  unsigned seed_ = 0;
};

Setting alone_with(int context) {
  return {.chunk = 512,
          .concurrency = 1,
          .pages = pages_for(context),
          .context = context,
          .open = open_idle_device};
}

TEST(Conversation, EachTurnOfALongOneComputesOnlyTheLastReplyAndWhatIsNew) {
  const RandomWeights weights(tiny_hybrid(), bf16_layout, 1);
  for (const bool tool_loop : {false, true}) {
    for (const bool repeats_reply : {false, true}) {
      Chat chat(weights, alone_with(11'000));
      Tokens messages = chat.text(10'000);
      Answer last = chat.turn(messages, {500});
      for (int turn = 0; turn < 8; ++turn) {
        const Tokens reply = repeats_reply ? Chat::opening + last.tokens : chat.text(23);
        messages = messages + reply + chat.text(50);
        const Answer next = chat.turn(messages, {500, tool_loop ? 10'000 : length_of(messages)});
        EXPECT_EQ(length_of(messages) - next.cached_tokens, (repeats_reply ? 1 : 23) + 50);
        EXPECT_GT(next.cached_tokens, last.cached_tokens);
        last = next;
      }
    }
  }
}

// The replies after the last user message keep their thinking only until the next such message.
TEST(Conversation, WhenEarlierThinkingIsDroppedReuseReachesTheFirstChangedReply) {
  const RandomWeights weights(tiny_hybrid(), bf16_layout, 1);
  for (const bool on_cpu : {false, true}) {
    Setting setting{.concurrency = 2, .context = 512};
    if (on_cpu) {
      setting.open = [] { return open_cpu_device({.threads = 1}); };
    }
    Chat chat(weights, setting);
    const Tokens question = chat.text(90);
    Tokens with_thinking = question;
    Tokens without = question;
    for (int call = 0; call < 3; ++call) {
      const Tokens reply = chat.turn(with_thinking, {40, 90}, 6).tokens;
      const Tokens result = chat.text(35);
      with_thinking = with_thinking + Chat::opening + reply + result;
      without = without + Tokens{Chat::opening.front(), reply.back()} + result;
    }
    without = without + chat.text(10);
    const Answer warm = chat.turn(without, {40}, 6);
    EXPECT_EQ(warm.cached_tokens, 90);
    const Answer cold = Chat(weights, setting).turn(without, {}, 6);
    EXPECT_EQ(warm.tokens, cold.tokens);
    EXPECT_NEAR(warm.logprobs.at(0).chosen, cold.logprobs.at(0).chosen, on_cpu ? 0.02 : 0);
  }
}

TEST(Conversation, ATitleRequestCostsTheNextTurnNothingEvenWithOneSlot) {
  for (const ModelSpec& spec : {tiny_dense(), tiny_hybrid()}) {
    const RandomWeights weights(spec, bf16_layout, 1);
    for (const bool repeats_reply : {false, true}) {
      const auto next_turn = [&](bool title) {
        Chat chat(weights, alone_with(20'200));
        const Tokens messages = chat.text(20'000);
        const Tokens reply = Chat::opening + chat.turn(messages, {15'000}).tokens;
        const Tokens next = messages + (repeats_reply ? reply : chat.text(23)) + chat.text(50);
        if (title) {
          chat.turn(chat.text(57), {25});
        }
        return chat.turn(next, {15'000}).cached_tokens;
      };
      const int undisturbed = next_turn(false);
      EXPECT_GE(undisturbed, 20'000);
      EXPECT_EQ(next_turn(true), undisturbed);
    }
  }
}

// Counts the verifications whose rejected rows reach into a page after that of the last kept one.
class EdgeWatcher final : public ForwardingDevice {
 public:
  explicit EdgeWatcher(int& rejections)
      : ForwardingDevice(open_reference_device()), rejections_(rejections) {}

  using ForwardingDevice::run;
  void run(const Accept& operation) override {
    ForwardingDevice::run(operation);
    for (const Verdict& verdict : operation.verdicts) {
      const Cursor& cursor = *verdict.cursor;
      const int computed = cursor.start + 1 + verdict.drafts;
      rejections_ += pages_for(computed) > pages_for(cursor.position) ? 1 : 0;
    }
  }

 private:
  int& rejections_;
};

// Three tokens make up all text, so look-up always has drafts, and many are wrong.
TEST(Conversation, DraftsRejectedAtAPageEdgeLeaveNoTraceInTheNextTurn) {
  for (const ModelSpec& spec : {tiny_dense(), tiny_hybrid()}) {
    const RandomWeights weights(spec, bf16_layout, 1);
    int rejections = 0;
    Rig drafting(weights, {.overlap = true, .tentative_rows = max_verified_rows, .open = [&] {
                             return std::make_unique<EdgeWatcher>(rejections);
                           }});
    Rig plain(weights, {});
    rejections = 0;
    for (unsigned id = 1; id <= 8; ++id) {
      Generate request = request_of(id, 0, 12);
      request.prompt = random_tokens(22 + static_cast<int>(id), 3, id);
      request.sampling = {.temperature = 0,
                          .frequency_penalty = 0.3F,
                          .logit_bias = {{0, 100}, {1, 100}, {2, 100}}};
      request.prompt = request.prompt + drafting.serve(request).tokens + Tokens{1};
      const Answer warm = drafting.serve(request);
      request.cache_salt = id;
      const Answer cold = plain.serve(request);
      EXPECT_GE(warm.cached_tokens, length_of(request.prompt) - 2);
      EXPECT_EQ(warm.tokens, cold.tokens);
      EXPECT_EQ(warm.logprobs, cold.logprobs);
    }
    EXPECT_GT(rejections, 2);
  }
}

// Knows of an engine only what that has said.
class Mirror {
 public:
  explicit Mirror(StepLoop& engine) : engine_(engine), recurrent_(engine.hello().recurrent) {}

  void step() {
    for (const protocol::EngineMessage& message : engine_.step()) {
      if (const auto* change = std::get_if<protocol::CacheChange>(&message)) {
        apply(*change);
      } else if (const auto* news = std::get_if<protocol::Started>(&message)) {
        started[news->id] = news->cached_tokens;
      }
    }
  }

  void drain() {
    while (engine_.busy()) {
      step();
    }
  }

  int predict(const Generate& request) const {
    const int reusable = length_of(request.prompt) - 1;
    auto hashes =
        protocol::hash_blocks(std::span(request.prompt).first(reusable), request.cache_salt);
    hashes.erase(std::ranges::find_if(hashes, [&](auto hash) { return !blocks_.contains(hash); }),
                 hashes.end());
    const int held = static_cast<int>(hashes.size()) * block_tokens;
    hashes.insert(hashes.begin(), request.cache_salt);
    int tokens = recurrent_ ? std::min(reusable, held + block_tokens - 1) : held;
    while (recurrent_ && tokens > 0 && !states_.contains({hashes[tokens / block_tokens], tokens})) {
      --tokens;
    }
    return tokens;
  }

  // As exactly as the news can tell it.
  int rounded(int cached_tokens) const {
    return cached_tokens - (recurrent_ ? 0 : cached_tokens % block_tokens);
  }

  std::map<protocol::RequestId, int> started;
  std::size_t losses = 0;

 private:
  void apply(const protocol::CacheChange& change) {
    losses += change.blocks_removed.size();
    for (const protocol::BlockHash block : change.blocks_removed) {
      EXPECT_EQ(blocks_.erase(block), 1);
    }
    for (const auto [block, tokens] : change.states_removed) {
      EXPECT_EQ(states_.erase({block, tokens}), 1);
    }
    for (const protocol::BlockHash block : change.blocks_added) {
      EXPECT_TRUE(blocks_.insert(block).second);
    }
    for (const auto [block, tokens] : change.states_added) {
      EXPECT_TRUE(states_.insert({block, tokens}).second);
    }
  }

  StepLoop& engine_;
  bool recurrent_;
  std::set<protocol::BlockHash> blocks_;
  std::set<std::pair<protocol::BlockHash, int>> states_;
};

// Prompts are zeros, as outputs are, but for each block's last token. So they part only there, and
// a state's name says all about its prefix.
Generate branching_request(unsigned id, std::mt19937& random) {
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  const int length = 1 + below(330);
  Generate request{.id = id,
                   .prompt = Tokens(length),
                   .max_tokens = 1 + below(100),
                   .request_class = below(2) == 0 ? RequestClass::chat : RequestClass::agent,
                   .cache_salt = below(4) == 0 ? 1U : 0U,
                   .save_points = {below(length), below(length), length - below(4)}};
  for (int last = block_tokens - 1; last < length; last += block_tokens) {
    request.prompt[last] = below(3) / 2;
  }
  return request;
}

TEST(CacheNews, AMirrorPredictsWhatIsCachedThroughEvictionsPreemptionsAndTheHostPool) {
  for (const ModelSpec& spec : {tiny_dense(), tiny_hybrid()}) {
    const RandomWeights weights(spec, bf16_layout, 1);
    std::int64_t preemptions = 0;
    std::int64_t restored = 0;
    std::size_t losses = 0;
    int hits = 0;
    for (unsigned seed = 0; seed < 6; ++seed) {
      SCOPED_TRACE(seed);
      std::mt19937 random(seed);
      Rig rig(weights, {.chunk = 100,
                        .concurrency = 3,
                        .pages = 16 + static_cast<int>(seed),
                        .context = 448,
                        .overlap = seed % 2 == 0,
                        .open = open_idle_device,
                        .host_bytes = seed % 3 * 300'000U});
      const Scheduler& scheduler = rig.engine.scheduler();
      Mirror mirror(rig.engine);
      for (unsigned id = 1; id <= 80; ++id) {
        const Generate request = branching_request(id, random);
        if (id % 4 == 0) {
          mirror.drain();
        }
        const int predicted = mirror.predict(request);
        ASSERT_EQ(predicted, mirror.rounded(scheduler.cache().cached_tokens(request.cache_salt,
                                                                            request.prompt)));
        hits += predicted > 0 ? 1 : 0;
        rig.engine.receive(request);
        if (id % 8 == 7) {
          rig.engine.receive(protocol::Cancel{id - 1});
        }
        for (auto steps = 1 + random() % 8; steps > 0; --steps) {
          mirror.step();
        }
        if (id % 4 == 0) {
          ASSERT_EQ(predicted, mirror.rounded(mirror.started.at(id)));
        }
      }
      preemptions += scheduler.preemptions();
      restored += scheduler.cache().restored_pages();
      losses += mirror.losses;
    }
    EXPECT_GT(preemptions, 20);
    EXPECT_GT(restored, 20);
    EXPECT_GT(losses, 100);
    EXPECT_GT(hits, 200);
  }
}

}  // namespace
}  // namespace headgate::engine
