// The trained drafters on the host twin of the CUDA device.

#include "engines/common/device/block_checks.h"
#include "tests/engines/cuda/broken_lines.h"
#include "tests/engines/cuda/twin/machine.h"
#include "tests/engines/device/tiny_models.h"
#include "tests/engines/runtime/rig.h"
#include "tests/engines/runtime/tiny_language.h"
#include "tests/engines/speculation/tiny_drafters.h"

namespace headgate::engine {
namespace {

TEST(BlockOperationsDeathTest, EveryBrokenBarrierFailsACheck) {
  const BlockShape shape{.size = 4, .taps = 2, .group = 8, .rank = 40, .candidates = 8};
  expect_every_broken_line_fails(twin::Sabotage::barrier,
                                 {convolution_check(shape, 264), selection_check(shape)});
}

// Its weights are F32, so the twin is close enough to the reference to draw the same tokens.
TEST(CudaDrafting, GivesTheTokensAndTheDraftsOfTheReference) {
  const GuessableWeights target(tiny_hybrid(), 1);
  protocol::Generate request = request_of(1, 25, 30);
  request.sampling = {.temperature = 0.03F, .presence_penalty = 0.01F, .seed = 1};
  const Answer expected = Rig(target, {}).serve(request);
  for (const DrafterKind kind : {DrafterKind::mtp, DrafterKind::dflash2}) {
    const auto drafter = tiny_drafter(target, kind);
    SCOPED_TRACE(drafter->name());
    Setting setting{.chunk = 16,
                    .concurrency = 1,
                    .pages = 4,
                    .context = 64,
                    .overlap = true,
                    .tentative_rows = 4,
                    .drafter = drafter.get()};
    Rig reference(target, setting);
    reference.serve(request);
    setting.open = [] { return cuda::open_device(0); };
    Rig card(target, setting);
    const twin::Counts before = twin::counts();
    EXPECT_EQ(card.serve(request).tokens, expected.tokens);
    // A drafter's launches depend on no position and no token, so most steps replay a graph.
    EXPECT_LT(2 * (twin::counts().captures - before.captures),
              twin::counts().graph_launches - before.graph_launches);
    EXPECT_EQ(card.draft_counts().verified, reference.draft_counts().verified);
    EXPECT_EQ(card.draft_counts().accepted, reference.draft_counts().accepted);
    EXPECT_GT(card.draft_counts().accepted, 0);
  }
}

TEST(CudaDrafting, GivesTheTokensOfTheReferenceUnderAGrammar) {
  const GuessableWeights target(tiny_hybrid(), 1);
  const auto drafter = tiny_drafter(target, DrafterKind::mtp);
  protocol::Generate request = request_of(1, 10, 50);
  request.sampling = {.temperature = 0.03F, .top_k = 20, .logit_bias = {{comma, 9}}};
  request.grammar = list_grammar();
  const auto serve = [&](Rig& rig) {
    rig.engine.receive(tiny_vocabulary());
    return rig.serve(request).tokens;
  };
  Rig reference(target, {});
  Rig card(target, {.chunk = 16,
                    .concurrency = 1,
                    .pages = 4,
                    .context = 64,
                    .overlap = true,
                    .tentative_rows = 4,
                    .drafter = drafter.get(),
                    .open = [] { return cuda::open_device(0); }});
  const twin::Counts before = twin::counts();
  const std::vector<Token> tokens = serve(card);
  EXPECT_EQ(tokens.size(), 50);
  EXPECT_EQ(tokens, serve(reference));
  EXPECT_GT(card.draft_counts().accepted, 0);
  // No launch depends on a mask, or on which rows have one.
  EXPECT_LT(2 * (twin::counts().captures - before.captures),
            twin::counts().graph_launches - before.graph_launches);
}

}  // namespace
}  // namespace headgate::engine
