#include "engines/common/speculation/mtp.h"

#include <algorithm>

#include "engines/common/speculation/drafter_body.h"

namespace headgate::engine {
namespace {

// Each draft builds on the errors of those before it, and few stand beyond this many.
constexpr int most_mtp_drafts = 7;

// In bytes.
struct MtpActivations {
  MtpActivations(const ModelSpec& spec, const Capacity& capacity)
      : rows(sizeof(float) * spec.hidden * capacity.step_tokens),
        joined(2 * rows),
        residual(sizeof(float) * spec.hidden * capacity.sequences) {}

  std::size_t total() const { return rows + joined + residual; }

  std::size_t rows;
  std::size_t joined;
  std::size_t residual;
};

class MtpDrafter final : public Drafter {
 public:
  MtpDrafter(Model& target, const DrafterWeights& weights, const Capacity& capacity)
      : target_(target),
        device_(target.device()),
        hidden_(weights.spec().hidden),
        epsilon_(weights.spec().norm_epsilon),
        body_(target, weights, capacity, capacity.sequences) {
    const MtpActivations bytes(weights.spec(), capacity);
    rows_ = device_.allocate(bytes.rows);
    joined_ = device_.allocate(bytes.joined);
    residual_ = device_.allocate(bytes.residual);
  }

  std::vector<Pool> pools() const override { return body_.pools(); }

  // Later rows see only the keys and values of a step's rows, so only the last row that stands,
  // from which the drafts start, goes through the rest of the layer.
  void follow(std::span<const BoundPart> parts, int depth) override {
    const int rows = begin_caching(parts);
    join(target_.hidden(rows), floats(rows_));
    const float* mixer_norm = body_.layers().tensors(0).vector(Role::mixer_norm);
    body_.layers().cache(0, {floats(rows_), rows, mixer_norm, epsilon_});
    if (depth == 0 || pass_.batch().output_rows.empty()) {
      return;
    }
    device_.gather(floats(rows_), hidden_, floats(residual_));
    for (int drafted = 0; drafted < depth; ++drafted) {
      const int streams = begin_drafting(parts, drafted);
      const Input last = normed(residual_, streams, Role::final_norm);
      if (drafted > 0) {
        join(last, floats(residual_));
      }
      body_.layers().run(0, floats(residual_), streams);
      body_.draft(last, draws_);
    }
  }

 private:
  Input normed(const Buffer& values, int rows, Role norm) const {
    return {floats(values), rows, body_.outside().vector(norm), epsilon_};
  }

  // The step's rows again, each with the token that follows it. Returns how many they are.
  int begin_caching(std::span<const BoundPart> parts) {
    pass_.clear();
    for (const BoundPart& bound : parts) {
      const Part& part = *bound.part;
      const int known = part.streams() ? 0 : static_cast<int>(part.prompt.size()) - 1;
      pass_.repeat(bound);
      for (int row = 0; row < part.step.count; ++row) {
        if (row < known) {
          pass_.add_token(part.prompt[row + 1]);
        } else {
          pass_.add_token(&bound.draw.cursor->drawn[row - known]);
        }
      }
      if (part.draws()) {
        pass_.add_output(&bound.draw.cursor->kept, bound.first_row + known - 1);
      }
    }
    device_.begin_pass(pass_.batch());
    return pass_.rows();
  }

  // A row for each part that draws, which it returns the number of.
  int begin_drafting(std::span<const BoundPart> parts, int drafted) {
    pass_.clear();
    draws_.clear();
    for (const BoundPart& bound : parts) {
      if (bound.part->draws()) {
        pass_.extend(bound, drafted - 1, 1);
        pass_.add_token(&bound.draw.cursor->tokens[drafted]);
        draws_.push_back(draft_draw(bound, drafted));
      }
    }
    device_.begin_pass(pass_.batch());
    return pass_.rows();
  }

  // The layer's input, from the pass's tokens and the hidden states before them.
  void join(const Input& before, float* output) {
    const int rows = before.rows;
    float* joined = floats(joined_);
    target_.embed(floats(rows_), rows);
    device_.run(Normalize{normed(rows_, rows, Role::embedding_norm), hidden_, joined, 2 * hidden_});
    device_.run(Normalize{before, hidden_, floats(rows_), hidden_});
    device_.run(
        Normalize{normed(rows_, rows, Role::hidden_norm), hidden_, joined + hidden_, 2 * hidden_});
    const Matrix* joiner = body_.outside().matrix(Role::joiner);
    device_.run(Linear{{joined, rows}, std::array{Projection{joiner, output}}});
  }

  Model& target_;
  Device& device_;
  int hidden_;
  float epsilon_;
  DrafterBody body_;
  Buffer rows_;      // [step tokens][hidden]
  Buffer joined_;    // [step tokens][2][hidden]
  Buffer residual_;  // [sequences][hidden]
  DraftPass pass_;
  std::vector<Draw> draws_;
};

class MtpSource final : public DrafterSource {
 public:
  explicit MtpSource(DrafterWeights weights) : weights_(std::move(weights)) {}

  std::string_view name() const override { return "MTP head"; }
  int most_drafts() const override { return most_mtp_drafts; }
  int reach(int depth) const override { return std::max(0, depth - 1); }

  const ModelWeights* weights() const override { return weights_.weights.get(); }
  std::unique_ptr<DrafterSource> through(const View& view) const override {
    return mtp_drafter(weights_.through(view));
  }

  Footprint measure(const Device& device, const Capacity& capacity) const override {
    Footprint footprint = DrafterBody::measure(device, weights_, capacity, capacity.sequences);
    footprint.scratch += MtpActivations(weights_.spec(), capacity).total();
    return footprint;
  }

  void widen(StepLimits& limits, const Capacity& capacity) const override {
    DrafterBody::widen(limits, weights_.spec(), capacity, capacity.sequences);
    limits.passes += 1 + most_drafts();
  }

  std::unique_ptr<Drafter> load(Model& target, const Capacity& capacity) const override {
    return std::make_unique<MtpDrafter>(target, weights_, capacity);
  }

 private:
  DrafterWeights weights_;
};

}  // namespace

std::unique_ptr<DrafterSource> mtp_drafter(DrafterWeights weights) {
  return std::make_unique<MtpSource>(std::move(weights));
}

}  // namespace headgate::engine
