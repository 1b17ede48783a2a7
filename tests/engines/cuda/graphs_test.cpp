// What steps ask of the driver, as the twin counts it: for the pool of graphs, and whole engines.
#include <boost/asio/io_context.hpp>
#include <gmock/gmock.h>

#include <future>

#include "engines/common/cuda/launcher.h"
#include "engines/common/cuda/module.h"
#include "engines/common/model/random.h"
#include "engines/protocol/channel.h"
#include "engines/protocol/codec.h"
#include "engines/protocol/worker.h"
#include "tests/engines/cuda/twin/machine.h"
#include "tests/engines/device/tiny_models.h"
#include "tests/engines/runtime/rig.h"
#include "tests/folder.h"

namespace headgate::engine {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int pool_graphs = cuda::Launcher::pool_graphs;

class GraphPool : public testing::Test {
 protected:
  GraphPool() { device_->reserve({}); }
  ~GraphPool() override { twin::take_away_memory(0, 0); }

  // Each number is a shape of its own. Two steps are under way, as in an engine.
  void step(int shape, int launches = 1) {
    const auto work = [&] {
      for (int launch = 0; launch < launches; ++launch) {
        device_->copy(memory_.get() + shapes, memory_.get(), shape + 1);
      }
    };
    device_->submit(work, {});
    if (std::exchange(under_way_, true)) {
      device_->collect({});
    }
  }

  int since(int twin::Counts::* count) const { return twin::counts().*count - start_.*count; }

  static constexpr int shapes = 4096;
  std::unique_ptr<Device> device_ = open_cuda_device(0);
  Buffer memory_ = device_->allocate(2 * shapes);
  twin::Counts start_ = twin::counts();
  bool under_way_ = false;
};

TEST_F(GraphPool, WhenFullWritesNewShapesOverOldGraphs) {
  for (int shape = 0; shape < 3 * pool_graphs; ++shape) {
    step(shape);
  }
  EXPECT_EQ(since(&twin::Counts::instantiations), pool_graphs);
  EXPECT_EQ(since(&twin::Counts::updates), 2 * pool_graphs);
  step(0, 2);
  EXPECT_EQ(since(&twin::Counts::instantiations), pool_graphs + 1);
  EXPECT_EQ(since(&twin::Counts::live_graphs), pool_graphs);
}

TEST_F(GraphPool, KeepsAShapeThatReturnsThroughAFloodOfOthers) {
  step(0);
  step(0);
  for (int shape = 1; shape <= 5 * pool_graphs; ++shape) {
    step(shape);
  }
  step(0);
  EXPECT_EQ(since(&twin::Counts::captures), 5 * pool_graphs + 1);
}

TEST_F(GraphPool, InTimeGivesUpShapesThatNoLongerComeForThoseThatDo) {
  for (int index = 0; index < 2 * pool_graphs; ++index) {
    step(index / 2);
  }
  const auto cycle = [&](int steps) {
    for (int index = 0; index < steps; ++index) {
      step(pool_graphs + index % 10);
    }
  };
  cycle(1200);
  start_ = twin::counts();
  cycle(20);
  EXPECT_EQ(since(&twin::Counts::captures), 0);
}

TEST_F(GraphPool, ShrinksWhenTheDriverHasNoMemoryForAnotherGraph) {
  constexpr int launches = 1000;
  constexpr std::size_t room = 5 * (launches + 2) * twin::graph_node_bytes;
  twin::take_away_memory(0, device_->free_bytes() - room);
  for (int shape = 0; shape < 12; ++shape) {
    step(shape, launches);
  }
  EXPECT_EQ(since(&twin::Counts::live_graphs), 5);
  EXPECT_EQ(since(&twin::Counts::graph_launches), 12);
  EXPECT_THAT([&] { step(0, 6 * launches); },
              ThrowsMessage<std::runtime_error>(HasSubstr("instantiate a graph: out of memory")));
}

Setting on_the_twin(int tentative_rows = 0) {
  return {.chunk = 16,
          .concurrency = 2,
          .pages = 8,
          .context = 64,
          .overlap = true,
          .tentative_rows = tentative_rows,
          .open = [] { return open_cuda_device(0); }};
}

// Along the engine's own output, the reference gives each token about the log-probability that the
// engine did. Equal tokens cannot be demanded of kernels that round differently, and a row
// where rounding changes the choice of an expert is further off than the rest.
void expect_the_references_logprobs(const ModelWeights& weights, const protocol::Generate& request,
                                    const Answer& answer) {
  ASSERT_EQ(std::ssize(answer.tokens), request.max_tokens);
  std::vector<Token> tokens = request.prompt;
  tokens.insert(tokens.end(), answer.tokens.begin(), answer.tokens.end());
  const auto logits = logits_of(*open_reference_device(), weights, tokens, 64, 0);
  const int width = weights.spec().vocabulary;
  double error = 0;
  for (int index = 0; index < request.max_tokens; ++index) {
    const auto row = std::span(logits).subspan((request.prompt.size() + index - 1) * width);
    double total = 0;
    for (const float logit : row.first(width - 2)) {
      total += std::exp(logit);
    }
    const double expected = row[answer.tokens[index]] - std::log(total);
    error += std::abs(answer.logprobs.at(index).chosen - expected);
  }
  // A divergence D between two distributions goes with differences of about √(2D).
  EXPECT_LE(error / request.max_tokens, std::sqrt(2 * divergence_bound))
      << weights.spec().architecture;
}

TEST(CudaEngine, AStepIsOneGraphLaunchAndOneWaitAndAllocatesNothing) {
  for (const ModelSpec& spec : {tiny_dense(), tiny_hybrid(), tiny_experts()}) {
    const RandomWeights weights(spec, symmetric_layout(4), 1);
    Rig rig(weights, on_the_twin());
    std::vector requests = {request_of(1, 20, 16), request_of(2, 5, 16)};
    const twin::Counts start = twin::counts();
    for (const protocol::Generate& request : requests) {
      rig.engine.receive(request);
    }
    for (int step = 0; step < 5; ++step) {
      rig.step();
    }
    const twin::Counts before = twin::counts();
    constexpr int steps = 10;
    for (int step = 0; step < steps; ++step) {
      rig.step();
    }
    const twin::Counts after = twin::counts();
    EXPECT_EQ(after.graph_launches - before.graph_launches, steps);
    EXPECT_EQ(after.host_waits - before.host_waits, steps);
    EXPECT_EQ(after.captures, before.captures);
    EXPECT_EQ(after.loose_launches, before.loose_launches);
    EXPECT_EQ(after.most_graphs_queued, 2);
    rig.drain();
    EXPECT_EQ(twin::counts().allocations, start.allocations);
    for (const protocol::Generate& request : requests) {
      expect_the_references_logprobs(weights, request, rig.answers[request.id]);
    }
  }
}

TEST(CudaEngine, TurnsThatSaveAndResumeInOtherSlotsReplayTheSameGraphs) {
  const RandomWeights weights(tiny_hybrid(), symmetric_layout(4), 1);
  Rig rig(weights, on_the_twin());
  protocol::Generate request = request_of(1, 44, 3);
  const std::vector<Token> conversation = request.prompt;
  int captures = 0;
  for (int turn = 0; turn < 4; ++turn) {
    const int end = 10 * (turn + 1);
    request.prompt.assign(conversation.begin(), conversation.begin() + end);
    request.prompt.insert(request.prompt.end(), 3, 101);
    request.save_points = {end};
    const Answer answer = rig.serve(request);
    EXPECT_EQ(answer.cached_tokens, 10 * turn);
    expect_the_references_logprobs(weights, request, answer);
    captures = turn == 0 ? twin::counts().captures : captures;
  }
  EXPECT_EQ(twin::counts().captures, captures);
}

TEST(CudaEngine, OtherTokensAndSettingsReplayTheSameGraphs) {
  const RandomWeights weights(tiny_dense(), symmetric_layout(4), 1);
  Rig rig(weights, on_the_twin());
  rig.serve(request_of(1, 20, 4));
  const int captures = twin::counts().captures;
  protocol::Generate greedy = request_of(2, 20, 4);
  greedy.sampling = {.temperature = 0};
  greedy.top_logprobs.reset();
  protocol::Generate filtered = request_of(3, 20, 4);
  filtered.sampling = {.temperature = 0.7F, .top_p = 0.8F, .top_k = 20};
  filtered.top_logprobs = 5;
  EXPECT_THAT(rig.serve(greedy).tokens, testing::SizeIs(4));
  expect_the_references_logprobs(weights, filtered, rig.serve(filtered));
  EXPECT_EQ(twin::counts().captures, captures);
}

// A bias towards three tokens makes an output whose repeats are drafted, rightly and wrongly.
TEST(CudaEngine, VerifiesDraftsAndRollsBackARecurrentState) {
  const RandomWeights weights(tiny_hybrid(), symmetric_layout(4), 1);
  Rig rig(weights, on_the_twin(4));
  protocol::Generate request = request_of(1, 6, 50);
  request.sampling = {.temperature = 3, .seed = 1, .logit_bias = {{5, 42}, {6, 39}, {7, 36}}};
  expect_the_references_logprobs(weights, request, rig.serve(request));
  const auto [verified, accepted] = rig.draft_counts();
  EXPECT_GT(accepted, 0);
  EXPECT_GT(verified, accepted);
}

TEST(CudaEngine, EmitsNothingThatFollowsAFault) {
  const RandomWeights weights(tiny_dense(), symmetric_layout(4), 1);
  const protocol::Generate request = request_of(1, 4, 40);
  const std::vector<Token> sound = Rig(weights, on_the_twin()).serve(request).tokens;
  for (const int kernels : {0, 7, 60, 151}) {
    Rig rig(weights, on_the_twin());
    twin::inject_fault(kernels);
    EXPECT_THAT([&] { rig.serve(request); },
                ThrowsMessage<std::runtime_error>(HasSubstr("an injected fault")));
    const std::vector<Token>& emitted = rig.answers[1].tokens;
    EXPECT_EQ(std::ranges::mismatch(emitted, sound).in1, emitted.end());
  }
}

class DoomedEngine final : public protocol::Engine {
 public:
  DoomedEngine() { twin::inject_fault(100); }

  protocol::Hello hello() const override { return rig_.engine.hello(); }
  void receive(protocol::GatewayMessage message) override { rig_.engine.receive(message); }
  bool busy() const override { return rig_.engine.busy(); }
  std::vector<protocol::EngineMessage> step() override { return rig_.engine.step(); }

 private:
  RandomWeights weights_{tiny_dense(), symmetric_layout(4), 1};
  Rig rig_{weights_, on_the_twin()};
};

// serve_engine is all that an engine's process runs.
TEST(CudaEngine, AFaultIsToldToTheGatewayAndEndsTheWorker) {
  using protocol::Channel;
  const Folder folder;
  const std::filesystem::path socket = folder / "socket";
  auto worker = std::async(std::launch::async, [&] {
    protocol::serve_engine(socket, [] { return std::make_unique<DoomedEngine>(); });
  });
  protocol::EngineMessage last;
  bool closed = false;
  const Channel::Handlers handlers{
      .frame =
          [&](std::string_view frame) { last = protocol::decode_engine_messages(frame).back(); },
      .closed = [&](const std::string&) { closed = true; }};
  boost::asio::io_context io;
  while (!closed) {
    if (auto channel = Channel::connect(io, socket, handlers)) {
      channel->send(
          protocol::encode(std::array<protocol::GatewayMessage, 1>{request_of(1, 4, 40)}));
      io.run();
    }
    worker.wait_for(std::chrono::milliseconds(1));
  }
  EXPECT_THROW(worker.get(), std::runtime_error);
  EXPECT_FALSE(std::get<protocol::Failure>(last).id);
  EXPECT_THAT(std::get<protocol::Failure>(last).message,
              testing::AllOf(HasSubstr("CUDA failed"), HasSubstr("an injected fault")));
}

}  // namespace
}  // namespace headgate::engine
