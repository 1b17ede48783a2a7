#include "tests/engines/tp-general/sharding.h"

#include <algorithm>
#include <cmath>

#include "engines/tp-general/shard.h"
#include "tests/engines/device/tiny_models.h"
#include "tests/engines/runtime/rig.h"
#include "tests/engines/runtime/tiny_language.h"
#include "tests/engines/speculation/tiny_drafters.h"

namespace headgate::engine {
namespace {

constexpr Layout gptq{Codes::integer, 4, 128, Scales::f16, Offsets::zero_points};

// With keys and values in F32, no rounding of theirs hides or imitates a fault.
ModelSpec with_exact_cache(ModelSpec spec) {
  spec.attention.cache = CacheType::f32;
  return spec;
}

// As in GGUF files, the layout differs from matrix to matrix and from layer to layer.
class MixedWeights final : public ModelWeights {
 public:
  MixedWeights(const ModelSpec& spec, int shift) : shift_(shift) {
    for (const Layout& layout : every_layout()) {
      kinds_.emplace_back(spec, layout, 1);
    }
  }

  const ModelSpec& spec() const override { return kinds_[0].spec(); }
  std::unique_ptr<WeightSource> matrix(const TensorSpec& tensor, int index) const override {
    const int kind = shift_ + static_cast<int>(tensor.id.role) + 3 * (tensor.id.layer + 1);
    return kinds_[kind % kinds_.size()].matrix(tensor, index);
  }
  std::vector<float> vector(const TensorSpec& tensor) const override {
    return kinds_[0].vector(tensor);
  }

 private:
  std::vector<RandomWeights> kinds_;
  int shift_;
};

// Open devices that run one model after another.
class Bench {
 public:
  Bench(const RankOptions& options, bool exact)
      : devices_(options.devices.size()), crew_(options.devices, nullptr), exact_(exact) {
    each([&](int rank) { devices_[rank] = options.open(rank); });
    std::vector<Device*> devices(devices_.size());
    std::ranges::transform(devices_, devices.begin(), [](auto& device) { return device.get(); });
    collectives_ = options.join(devices);
  }

  void expect_the_logits_of_one_rank(const ModelWeights& weights, int length) {
    const int ranks = static_cast<int>(devices_.size());
    const int vocabulary = weights.spec().vocabulary;
    SCOPED_TRACE(weights.spec().architecture + " on " + std::to_string(ranks) + " ranks");
    const std::vector<Token> tokens = random_tokens(length, vocabulary, length);
    const auto expected = logits_of(*open_reference_device(), weights, tokens, length, 0);
    std::vector<std::vector<float>> got(ranks);
    each([&](int rank) {
      got[rank] = logits_of(*devices_[rank], *shard_view({rank, ranks})(weights), tokens, length, 1,
                            collectives_[rank].get());
    });
    EXPECT_EQ(std::ranges::count(got, got[0]), ranks) << "ranks would draw different tokens";
    ASSERT_EQ(got[0].size(), expected.size());
    // A few tokens of a small model can show much of the kernels' rounding, on one rank as well.
    const double divergence = mean_divergence(expected, got[0], vocabulary);
    if (!(divergence < divergence_bound)) {
      const auto alone = logits_of(*devices_[0], weights, tokens, length, 1);
      EXPECT_LT(divergence - mean_divergence(expected, alone, vocabulary), divergence_bound);
    }
    int far = 0;
    for (std::size_t index = 0; exact_ && index < expected.size(); ++index) {
      far += std::abs(got[0][index] - expected[index]) < 1e-4F ? 0 : 1;
    }
    EXPECT_EQ(far, 0);
  }

 private:
  void each(const std::function<void(int)>& call) {
    crew_.each(call, std::chrono::minutes(10), [&] {
      std::ranges::for_each(collectives_, [](const auto& collective) { collective->abort(); });
    });
  }

  std::vector<std::unique_ptr<Device>> devices_;
  Collectives collectives_;
  Crew crew_;
  bool exact_;
};

// Calls `test` for each number of ranks that the machine can give.
void for_ranks(const RanksUnderTest& kind, std::initializer_list<int> counts,
               const std::function<void(Bench&, int ranks)>& test) {
  for (const int ranks : counts) {
    if (const auto options = kind.options(ranks)) {
      Bench bench(*options, kind.exact);
      test(bench, ranks);
    }
  }
}

}  // namespace

void Sharding::SetUp() {
  if (!GetParam().options(2)) {
    GTEST_SKIP() << "this machine has too few cards";
  }
}

ModelSpec awkward_model(bool interleaved) {
  ModelSpec spec = tiny_experts();
  spec.architecture = interleaved ? "awkward, interleaved" : "awkward";
  spec.hidden = 32;
  spec.dense_width = 808;
  spec.attention.heads = 9;
  spec.attention.kv_heads = 3;
  spec.attention.head_size = 64;
  spec.delta_net.key_heads = 3;
  spec.delta_net.value_heads = 9;
  spec.delta_net.interleaved = interleaved;
  spec.experts = {.count = 2, .active = 2, .width = 512, .normalize = true};
  return with_exact_cache(spec);
}

std::unique_ptr<WeightSource> ActOrderWeights::matrix(const TensorSpec& tensor, int index) const {
  const int seed = (tensor.id.layer * 100 + static_cast<int>(tensor.id.role)) * 100 + index;
  return std::make_unique<RandomMatrix>(plain_.matrix(tensor, index)->shape(), seed,
                                        tensor.id.layer >= 0);
}

// From four ranks on, some have no heads, or nothing of a feed-forward.
TEST_P(Sharding, DenseHybridAndExpertModelsGiveTheLogitsOfOneRank) {
  for_ranks(GetParam(), {2, 3, 4, 8}, [](Bench& bench, int /*ranks*/) {
    for (const ModelSpec& spec : {tiny_dense(), tiny_hybrid(), tiny_experts()}) {
      bench.expect_the_logits_of_one_rank(RandomWeights(with_exact_cache(spec), bf16_layout, 1),
                                          12);
    }
  });
}

// The reference runs every layout on every number of ranks. Other devices, which add only their
// kernels to that, run each layout on one.
TEST_P(Sharding, SoDoesEveryLayout) {
  const std::vector<Layout> layouts = every_layout();
  for_ranks(GetParam(), {2, 3, 4}, [&](Bench& bench, int ranks) {
    for (int index = 0; index < std::ssize(layouts); ++index) {
      SCOPED_TRACE("layout " + std::to_string(index));
      if (GetParam().exact || index % 3 == ranks % 3) {
        const RandomWeights weights(awkward_model((index + ranks) % 2 == 0), layouts[index], 1);
        bench.expect_the_logits_of_one_rank(weights, 4);
      }
    }
  });
}

TEST_P(Sharding, SoDoActOrderAndMixedLayouts) {
  for_ranks(GetParam(), {2, 3, 4, 8}, [](Bench& bench, int ranks) {
    bench.expect_the_logits_of_one_rank(ActOrderWeights(awkward_model(ranks % 2 == 0), gptq), 4);
    ModelSpec deeper = awkward_model(ranks % 2 != 0);
    deeper.layers.push_back({});
    bench.expect_the_logits_of_one_rank(MixedWeights(deeper, ranks), 4);
  });
}

// Drafts never change the tokens, so it is their acceptance that shows a drafter's shards at work.
TEST_P(Sharding, AnEngineWithADrafterGivesTheSameTokensAndAcceptsTheSameDrafts) {
  const GuessableWeights weights(with_exact_cache(tiny_experts()), 1);
  int ranks = 1;
  for (const DrafterKind kind : {DrafterKind::mtp, DrafterKind::dflash, DrafterKind::dflash2}) {
    const auto options = GetParam().options(++ranks);
    if (!options) {
      continue;
    }
    const auto drafter = tiny_drafter(weights, kind);
    Setting setting{
        .chunk = 16, .overlap = ranks == 2, .tentative_rows = 4, .drafter = drafter.get()};
    setting.open = [&] { return options->open(0); };
    Rig one(weights, setting);
    setting.ranks = [&](const Program& program, const Capacity& capacity) {
      const auto hardware = several_devices(*options);
      if (GetParam().exact) {  // the self-test copes with ranks that lack a part
        EXPECT_EQ(hardware->inspect(program).size(), ranks);
      }
      return hardware->load(program, capacity);
    };
    Rig several(weights, setting);

    protocol::Generate request = request_of(1, 20, 16);
    request.sampling.temperature = 3;  // the noise decides often enough for a block drafter
    request.save_points = {18};
    EXPECT_EQ(several.serve(request).tokens, one.serve(request).tokens) << ranks;
    const auto counts = several.draft_counts();
    EXPECT_GT(counts.accepted, 0);
    EXPECT_EQ(counts.accepted, one.draft_counts().accepted);
    request.max_tokens = 3;
    const Answer again = several.serve(request);
    EXPECT_EQ(again.cached_tokens, 18);
    EXPECT_EQ(again.tokens, one.serve(request).tokens);
    if (setting.overlap) {  // a step with masks has collectives in both of its halves
      one.engine.receive(tiny_vocabulary());
      several.engine.receive(tiny_vocabulary());
      request.max_tokens = 10;
      request.grammar = list_grammar();
      const std::vector<Token> guided = several.serve(request).tokens;
      EXPECT_TRUE(text_of(guided).starts_with("[{\"n"));
      EXPECT_EQ(guided, one.serve(request).tokens);
    }
  }
}

}  // namespace headgate::engine
