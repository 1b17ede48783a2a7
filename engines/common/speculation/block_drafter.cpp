#include "engines/common/speculation/block_drafter.h"

#include <algorithm>
#include <stdexcept>

#include "engines/common/speculation/drafter_body.h"
#include "engines/common/weights/numbers.h"

namespace headgate::engine {
namespace {

int most_drafts_of(const ModelSpec& spec) {
  return std::min(spec.block.size, max_verified_rows) - 1;
}

// Of a step's blocks. The next step verifies each of them, so they are within its outputs.
int block_rows(const ModelSpec& spec, const Capacity& capacity) {
  return std::min(capacity.outputs, capacity.sequences * (most_drafts_of(spec) + 1));
}

// Floats in a row of what shifts the taps of a convolution before a layer's part and of one after.
int shifts_width(const ModelSpec& spec) {
  return spec.block.taps > 0 ? 2 * spec.block.taps * (spec.hidden / spec.block.group) : 0;
}

// In bytes.
struct BlockActivations {
  BlockActivations(const ModelSpec& spec, const Capacity& capacity)
      : context(sizeof(float) * spec.hidden * capacity.step_tokens),
        blocks(sizeof(float) * spec.hidden * block_rows(spec, capacity)),
        narrow(sizeof(float) * std::max({1, shifts_width(spec), spec.block.rank}) *
               block_rows(spec, capacity)) {}

  std::size_t total() const { return context + 3 * blocks + narrow; }

  std::size_t context;
  std::size_t blocks;
  std::size_t narrow;
};

// In BF16, as it is published.
Buffer load_codebook(Device& device, const WeightSource& source) {
  constexpr int rows_at_once = 1024;
  const auto& [rows, columns, layout] = source.shape();
  std::vector<std::uint16_t> values;
  values.reserve(static_cast<std::size_t>(rows) * columns);
  for (int row = 0; row < rows; row += rows_at_once) {
    std::ranges::transform(dequantize(source, row, std::min(rows_at_once, rows - row)),
                           std::back_inserter(values), to_bf16);
  }
  return upload(device, values);
}

class BlockDrafter final : public Drafter {
 public:
  BlockDrafter(Model& target, const DrafterWeights& weights, const Capacity& capacity)
      : target_(target),
        device_(target.device()),
        spec_(weights.spec()),
        most_rows_(block_rows(spec_, capacity)),
        body_(target, weights, capacity, most_rows_) {
    for (const TensorSpec& tensor : block_tensors_of(spec_)) {
      for (int index = 0; index < tensor.stack; ++index) {
        load(tensor.id.role, *weights.weights->matrix(tensor, index));
      }
    }
    const BlockActivations bytes(spec_, capacity);
    context_ = device_.allocate(bytes.context);
    for (Buffer* buffer : {&residual_, &inputs_, &outputs_}) {
      *buffer = device_.allocate(bytes.blocks);
    }
    narrow_ = device_.allocate(bytes.narrow);
  }

  std::vector<Pool> pools() const override { return body_.pools(); }

  // Each watched layer is projected as it goes by, so no copy of it is ever kept.
  void watch(int layer, const float* residual, int rows) override {
    const std::vector<int>& watched = spec_.block.watched_layers;
    const auto first = std::ranges::min_element(watched) - watched.begin();
    for (int index = 0; index < std::ssize(watched); ++index) {
      if (watched[index] == layer) {
        device_.run(Linear{{residual, rows},
                           std::array{Projection{features_[index].get(), floats(context_)}},
                           index != first});
      }
    }
  }

  void follow(std::span<const BoundPart> parts, int depth) override {
    cache_context(parts);
    if (depth == 0 || !begin_blocks(parts, depth)) {
      return;
    }
    target_.embed(floats(residual_), pass_.rows());
    for (int index = 0; index < body_.layers().size(); ++index) {
      run_layer(index, depth + 1);
    }
    device_.gather(floats(residual_), spec_.hidden, floats(outputs_));
    const int masks = static_cast<int>(pass_.batch().output_rows.size());
    const Input hidden = normed(outputs_, masks, body_.outside().vector(Role::final_norm));
    if (spec_.block.rank > 0) {
      select(hidden, depth);
    } else {
      body_.draft(hidden, mask_draws(depth, false));
    }
  }

 private:
  using LayerPart = void (Layers::*)(int index, const Input& input, float* output, bool accumulate);

  void load(Role role, const WeightSource& source) {
    if (role == Role::features) {
      features_.push_back(device_.load(std::array{&source}));
    } else {
      (role == Role::predecessors ? predecessors_ : successors_) = load_codebook(device_, source);
    }
  }

  Input normed(const Buffer& values, int rows, const float* norm) const {
    return {floats(values), rows, norm, spec_.norm_epsilon};
  }

  void cache_context(std::span<const BoundPart> parts) {
    pass_.clear();
    for (const BoundPart& bound : parts) {
      pass_.repeat(bound);
      for (int row = 0; row < bound.part->step.count; ++row) {
        pass_.add_token(spec_.block.mask);  // nothing reads it
      }
    }
    device_.begin_pass(pass_.batch());
    const Input context =
        normed(context_, pass_.rows(), body_.outside().vector(Role::context_norm));
    for (int index = 0; index < body_.layers().size(); ++index) {
      body_.layers().cache(index, context);
    }
  }

  // A block for each part that draws. Returns whether there is any.
  bool begin_blocks(std::span<const BoundPart> parts, int depth) {
    pass_.clear();
    drawing_.clear();
    for (const BoundPart& bound : parts) {
      if (!bound.part->draws()) {
        continue;
      }
      drawing_.push_back(draft_draw(bound, 0));
      pass_.extend(bound, 0, depth + 1);
      pass_.add_token(bound.draw.cursor->tokens.data());
      for (int mask = 0; mask < depth; ++mask) {
        pass_.add_output(pass_.rows());
        pass_.add_token(spec_.block.mask);
      }
    }
    if (pass_.rows() > most_rows_) {
      throw std::logic_error("a step asks for more drafts than the next can verify");
    }
    if (!drawing_.empty()) {
      device_.begin_pass(pass_.batch());
    }
    return !drawing_.empty();
  }

  void run_layer(int index, int block) {
    if (spec_.block.taps == 0) {
      body_.layers().run(index, floats(residual_), pass_.rows());
      return;
    }
    run_convolved(index, block, &Layers::mix, Role::mixer_norm, Role::mixer_taps,
                  Role::mixer_tap_shifts);
    run_convolved(index, block, &Layers::feed_forward, Role::feed_forward_norm,
                  Role::feed_forward_taps, Role::feed_forward_tap_shifts);
  }

  // residual += convolution(part(convolution(x))), where x is the normed residual, which also
  // shifts the taps of both.
  void run_convolved(int index, int block, LayerPart part, Role norm, Role taps, Role shifts) {
    const Tensors& tensors = body_.layers().tensors(index);
    const int rows = pass_.rows();
    const BlockConvolution before{.input = normed(residual_, rows, tensors.vector(norm)),
                                  .width = spec_.hidden,
                                  .block = block,
                                  .taps = spec_.block.taps,
                                  .group = spec_.block.group,
                                  .weights = tensors.vector(taps),
                                  .shifts = floats(narrow_),
                                  .shifts_stride = shifts_width(spec_),
                                  .output = floats(inputs_)};
    BlockConvolution after = before;
    after.input = {floats(outputs_), rows};
    after.weights += before.taps * before.width;
    after.shifts += before.shifts_stride / 2;
    after.output = floats(residual_);
    after.accumulate = true;

    device_.run(
        Linear{before.input, std::array{Projection{tensors.matrix(shifts), floats(narrow_)}}});
    device_.run(before);
    (body_.layers().*part)(index, {floats(inputs_), rows}, floats(outputs_), false);
    device_.run(after);
  }

  // One for each mask: with its request's settings, or one that lists its candidates.
  std::span<const Draw> mask_draws(int depth, bool list_candidates) {
    draws_.clear();
    for (const Draw& own : drawing_) {
      Draw draw = list_candidates ? Draw{.top_logprobs = candidates(), .cursor = own.cursor} : own;
      for (; draw.depth < depth; ++draw.depth) {
        draws_.push_back(draw);
      }
    }
    return draws_;
  }

  int candidates() const { return std::min(spec_.block.candidates, body_.token_count()); }

  void select(const Input& hidden, int depth) {
    const Drawn* listed = body_.draft(hidden, mask_draws(depth, true));
    const Matrix* selector = body_.outside().matrix(Role::selector);
    device_.run(Linear{hidden, std::array{Projection{selector, floats(narrow_)}}});
    device_.run(SelectDrafts{.draws = drawing_,
                             .depth = depth,
                             .listed = listed,
                             .candidates = candidates(),
                             .rank = spec_.block.rank,
                             .hidden = floats(narrow_),
                             .predecessors = as<std::uint16_t>(predecessors_),
                             .successors = as<std::uint16_t>(successors_)});
  }

  Model& target_;
  Device& device_;
  ModelSpec spec_;
  int most_rows_;
  DrafterBody body_;
  std::vector<std::unique_ptr<Matrix>> features_;  // for each watched layer
  Buffer predecessors_;
  Buffer successors_;

  Buffer context_;   // [step tokens][hidden]
  Buffer residual_;  // these three: [block rows][hidden]
  Buffer inputs_;
  Buffer outputs_;
  Buffer narrow_;  // the shifts of taps, and then the selector's input
  DraftPass pass_;
  std::vector<Draw> drawing_;  // for each block
  std::vector<Draw> draws_;    // for each mask
};

class BlockSource final : public DrafterSource {
 public:
  explicit BlockSource(DrafterWeights weights) : weights_(std::move(weights)) {}

  std::string_view name() const override {
    return spec().block.rank > 0 ? "DFlash2 drafter" : "DFlash drafter";
  }
  int most_drafts() const override { return most_drafts_of(spec()); }
  int reach(int depth) const override { return depth > 0 ? depth + 1 : 0; }

  const ModelWeights* weights() const override { return weights_.weights.get(); }
  std::unique_ptr<DrafterSource> through(const View& view) const override {
    return block_drafter(weights_.through(view));
  }

  Footprint measure(const Device& device, const Capacity& capacity) const override {
    Footprint footprint =
        DrafterBody::measure(device, weights_, capacity, block_rows(spec(), capacity));
    footprint.scratch += BlockActivations(spec(), capacity).total();
    for (const TensorSpec& tensor : block_tensors_of(spec())) {
      footprint.weights +=
          tensor.id.role == Role::features
              ? tensor.stack * device.matrix_bytes(weights_.weights->matrix(tensor, 0)->shape())
              : sizeof(std::uint16_t) * tensor.rows * tensor.columns;
    }
    return footprint;
  }

  void widen(StepLimits& limits, const Capacity& capacity) const override {
    DrafterBody::widen(limits, spec(), capacity, block_rows(spec(), capacity));
    limits.passes += 2;
  }

  std::unique_ptr<Drafter> load(Model& target, const Capacity& capacity) const override {
    return std::make_unique<BlockDrafter>(target, weights_, capacity);
  }

 private:
  const ModelSpec& spec() const { return weights_.spec(); }

  DrafterWeights weights_;
};

}  // namespace

std::unique_ptr<DrafterSource> block_drafter(DrafterWeights weights) {
  return std::make_unique<BlockSource>(std::move(weights));
}

}  // namespace headgate::engine
