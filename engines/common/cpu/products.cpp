#include "engines/common/cpu/products.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "engines/common/device/host_device.h"

namespace headgate::engine::cpu {
namespace {

constexpr int most_projections = 4;

struct alignas(64) Sums {
  std::array<float, block_tokens * panel_rows> values;
};

int spare_floats_for(const StepLimits& limits) {
  return spare_floats(std::max(limits.columns, limits.experts.count));
}

// No form of a row is larger than its floats.
std::size_t operand_capacity(const StepLimits& limits) {
  const std::size_t rows = limits.tokens * std::max(most_projections, 2 * limits.experts.active);
  return sizeof(float) * rows * round_up(limits.columns, step_columns);
}

std::size_t expert_hidden_bytes(const StepLimits& limits) {
  return sizeof(float) * limits.tokens * limits.experts.active * limits.experts.width;
}

bool can_share_input(const Matrix& a, const Matrix& b, int expert = 0) {
  return a.shape().layout == b.shape().layout &&
         PackedMatrix::of(a).input_order(expert) == PackedMatrix::of(b).input_order(expert);
}

// Where one panel's sums go, from token `first` on.
SumsTarget target_of(const Matrix& matrix, int panel, float* output, std::ptrdiff_t first) {
  const int rows = matrix.shape().rows;
  return {.output = output + first * rows + panel * panel_rows,
          .stride = rows,
          .rows = std::min(panel_rows, rows - panel * panel_rows)};
}

// Calls task(first token of a block, panel). A thread takes panel after panel for one block, which
// stays in its cache meanwhile.
template <class Task>
void for_blocks_and_panels(ThreadPool& pool, const Operand& operand, int panels, const Task& task) {
  const int size = operand.block_size();
  pool.for_each(ceil_div(operand.tokens, size) * panels,
                [&](int index, int /*thread*/) { task(index / panels * size, index % panels); });
}

}  // namespace

Products::Products(const Kernels& kernels, ThreadPool& pool, const StepLimits& limits)
    : kernels_(kernels),
      pool_(pool),
      spare_floats_(spare_floats_for(limits)),
      spare_(allocate_host(sizeof(float) * spare_floats_ * pool.size())),
      operands_(allocate_host(operand_capacity(limits))),
      expert_hidden_(allocate_host(expert_hidden_bytes(limits))) {}

std::size_t Products::scratch_bytes(const StepLimits& limits, int threads) {
  return sizeof(float) * spare_floats_for(limits) * threads + operand_capacity(limits) +
         expert_hidden_bytes(limits);
}

Operand Products::operand_for(const Input& input, const Matrix& matrix, int expert,
                              const Choice* rows) {
  const int columns = matrix.shape().columns;
  const Operand operand{&PackedMatrix::of(matrix).format(), operands_.get() + operand_bytes_,
                        input.rows};
  operand_bytes_ += round_up(operand.token_bytes() * input.rows, 64);
  const int size = operand.block_size();
  const std::int32_t* order = PackedMatrix::of(matrix).input_order(expert);
  for (int token = 0; token < input.rows; ++token) {
    const std::ptrdiff_t row = rows != nullptr ? rows[token].row : token;
    pending_.push_back({{input.values + row * columns, columns, input.norm, input.epsilon, order},
                        operand.block(token / size * size),
                        token % size});
  }
  return operand;
}

// The operands stay valid until the next call of operand_for.
void Products::prepare_operands() {
  pool_.for_each(static_cast<int>(pending_.size()), [&](int index, int thread) {
    const PendingRow& row = pending_[index];
    kernels_.prepare(row.input, row.block, row.token, floats(spare_) + thread * spare_floats_);
  });
  pending_.clear();
  operand_bytes_ = 0;
}

void Products::run(const Linear& op) {
  std::array<Operand, most_projections> operands;
  int panels = 0;
  for (std::size_t index = 0; index < op.projections.size(); ++index) {
    const Matrix& matrix = *op.projections[index].weights;
    const bool shares = index > 0 && can_share_input(matrix, *op.projections[index - 1].weights);
    operands[index] = shares ? operands[index - 1] : operand_for(op.input, matrix);
    panels += PackedMatrix::of(matrix).panels();
  }
  prepare_operands();
  for_blocks_and_panels(pool_, operands[0], panels, [&](int first, int panel) {
    int index = 0;
    for (; panel >= PackedMatrix::of(*op.projections[index].weights).panels(); ++index) {
      panel -= PackedMatrix::of(*op.projections[index].weights).panels();
    }
    const Projection& projection = op.projections[index];
    const Operand block = operands[index].block(first);
    SumsTarget target = target_of(*projection.weights, panel, projection.output, first);
    target.bias = projection.bias != nullptr ? projection.bias + panel * panel_rows : nullptr;
    target.accumulate = op.accumulate;
    Sums sums;
    kernels_.multiply(PackedMatrix::of(*projection.weights).panel(panel), block, target,
                      sums.values.data());
    kernels_.store(sums.values.data(), block.tokens, target);
  });
}

void Products::swiglu_panel(const SwiGlu& op, const ExpertWork& work, int panel, int first) const {
  const Operand block = work.gate.block(first);
  const SumsTarget target = target_of(*op.gate, panel, op.output, work.first + first);
  Sums gates;
  Sums ups;
  kernels_.multiply(PackedMatrix::of(*op.gate).panel(panel, work.expert), block, {},
                    gates.values.data());
  kernels_.multiply(PackedMatrix::of(*op.up).panel(panel, work.expert), work.up.block(first),
                    target, ups.values.data());
  kernels_.swiglu(gates.values.data(), ups.values.data(),
                  op.row_gate != nullptr ? op.row_gate + first : nullptr, block.tokens);
  kernels_.store(ups.values.data(), block.tokens, target);
}

void Products::run(const SwiGlu& op) {
  ExpertWork work{.count = op.input.rows, .gate = operand_for(op.input, *op.gate)};
  work.up = can_share_input(*op.gate, *op.up) ? work.gate : operand_for(op.input, *op.up);
  prepare_operands();
  for_blocks_and_panels(pool_, work.gate, PackedMatrix::of(*op.gate).panels(),
                        [&](int first, int panel) { swiglu_panel(op, work, panel, first); });
}

// Fills `choices_`, ordered by expert, and `work_` but for its operands.
void Products::choose_experts(const Experts& op) {
  const auto [count, active, width, normalize] = op.shape;
  choices_.resize(static_cast<std::size_t>(op.input.rows) * active);
  pool_.for_each(op.input.rows, [&, count = count, active = active](int row, int thread) {
    const float* logits = op.router_logits + std::ptrdiff_t{row} * count;
    const std::span powers(floats(spare_) + thread * spare_floats_, count);
    const double total =
        kernels_.exponentials(logits, count, kernels_.largest(logits, count), 1, powers.data());
    const std::span chosen(&choices_[row * active], active);
    double chosen_total = 0;
    for (Choice& choice : chosen) {
      const auto best = std::ranges::max_element(powers);
      choice = {static_cast<int>(best - powers.begin()), row, *best};
      chosen_total += std::exchange(*best, -1.0F);
    }
    for (Choice& choice : chosen) {
      choice.weight /= op.shape.normalize ? chosen_total : total;
    }
  });
  std::ranges::stable_sort(choices_, {}, &Choice::expert);
  work_.clear();
  for (int index = 0; index < std::ssize(choices_); ++index) {
    if (work_.empty() || work_.back().expert != choices_[index].expert) {
      work_.push_back({.expert = choices_[index].expert, .first = index});
    }
    ++work_.back().count;
  }
}

// One thread adds every expert's part of a panel's rows, so the sum has a fixed order.
void Products::add_experts_panel(const Experts& op, int panel) const {
  for (const ExpertWork& work : work_) {
    for (int first = 0; first < work.count; first += work.down.block_size()) {
      const Operand block = work.down.block(first);
      Sums sums;
      kernels_.multiply(PackedMatrix::of(*op.down).panel(panel, work.expert), block, {},
                        sums.values.data());
      for (int token = 0; token < block.tokens; ++token) {
        const Choice& choice = choices_[work.first + first + token];
        SumsTarget target = target_of(*op.down, panel, op.output, choice.row);
        target.accumulate = true;
        target.weight = choice.weight;
        kernels_.store(&sums.values[token * panel_rows], 1, target);
      }
    }
  }
}

void Products::run(const Experts& op) {
  choose_experts(op);
  for (ExpertWork& work : work_) {
    Input input = op.input;
    input.rows = work.count;
    work.gate = operand_for(input, *op.gate, work.expert, &choices_[work.first]);
    work.up = can_share_input(*op.gate, *op.up, work.expert)
                  ? work.gate
                  : operand_for(input, *op.up, work.expert, &choices_[work.first]);
  }
  prepare_operands();
  const SwiGlu hidden{.gate = op.gate, .up = op.up, .output = floats(expert_hidden_)};
  const int panels = PackedMatrix::of(*op.gate).panels();
  pool_.for_each(panels * static_cast<int>(work_.size()), [&](int task, int /*thread*/) {
    const ExpertWork& work = work_[task / panels];
    for (int first = 0; first < work.count; first += work.gate.block_size()) {
      swiglu_panel(hidden, work, task % panels, first);
    }
  });

  for (ExpertWork& work : work_) {
    const Input input{hidden.output + std::ptrdiff_t{work.first} * op.shape.width, work.count};
    work.down = operand_for(input, *op.down, work.expert);
  }
  prepare_operands();
  pool_.for_each(PackedMatrix::of(*op.down).panels(),
                 [&](int panel, int /*thread*/) { add_experts_panel(op, panel); });
}

}  // namespace headgate::engine::cpu
