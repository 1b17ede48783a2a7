// A block of tokens times one panel of weights, in any layout, and what comes after.
//
// A product decodes a piece of the panel once, into registers, and streams every token past
// it. One token and a hundred thus run the same code, and read the weights in one even stream.
#pragma once

#include "engines/common/cpu/kernels/math.h"
#include "engines/common/cpu/kernels/step.h"

namespace headgate::engine::cpu::HEADGATE_ISA {

// Calls run(Tokens, first token) for as many whole runs as there are, then for shorter ones.
template <int Tokens, class Run>
void for_token_runs(int count, const Run& run, int first = 0) {
  HEADGATE_KEEP_LOOP
  for (; first + Tokens <= count; first += Tokens) {
    run(std::integral_constant<int, Tokens>{}, first);
  }
  if constexpr (Tokens > 1) {
    for_token_runs<Tokens / 2>(count, run, first);
  }
}

// Fetches the lines that the sums will go to, a few with each piece. They lie a whole row apart,
// which no processor foresees.
class OutputFetcher {
 public:
  OutputFetcher(const SumsTarget& target, int tokens, int pieces)
      : next_(target.output),
        stride_(target.stride),
        left_(target.output != nullptr ? tokens : 0),
        per_piece_(ceil_div(tokens, pieces)) {}

  void advance() {
    for (const int end = max(left_ - per_piece_, 0); left_ > end; --left_) {
      const float* row = next_ + (left_ - 1) * stride_;
      __builtin_prefetch(row, 0, 2);
      __builtin_prefetch(row + panel_rows / 2, 0, 2);
    }
  }

 private:
  const float* next_;
  std::ptrdiff_t stride_;
  int left_;
  int per_piece_;
};

template <StepShape Shape, Stepping Way>
[[gnu::flatten, gnu::noinline]] void multiply_bytes(const Panel& panel, const Operand& operand,
                                                    OutputFetcher output, float* sums) {
  using Weights = StepWeights<Shape, Way>;
  const PanelFormat& format = *panel.format;
  const typename Weights::Decoder decoder(format.layout);
  const int group_shift = __builtin_ctz(format.whole.group);
  const int count = operand.tokens;
  const auto* tokens = reinterpret_cast<const QuantizedStep*>(operand.data);
  GroupScales groups;
  for (int block = 0; block < format.blocks(); ++block) {
    decode_scales(panel, block, groups);
    const int width = format.width(block);
    const std::uint8_t* step = panel.pieces(block);
    for (int column = 0; column < width; column += step_columns) {
      HEADGATE_KEEP_LOOP
      for (int row = 0; row < panel_rows; row += pass_rows) {
        const Weights weights(decoder, step, groups, column >> group_shift, row);
        for_token_runs<Weights::tokens_at_once>(count, [&](auto run, int first) {
          weights.template multiply<run>(tokens + first, sums + first * panel_rows + row);
        });
      }
      step += step_columns * panel_rows * Shape.bits / 8;
      tokens += count;
      output.advance();
    }
  }
  const float* token_scales = operand.scales();
  for_panel_vectors(count, [&](int token, int /*row*/, int index) {
    store(sums + index, load(sums + index) * token_scales[token]);
  });
}

template <int Tokens, Codes Kind>
void multiply_piece(const PieceCodes& codes, const std::byte* inputs, Words* __restrict sums) {
  Words dots[Tokens][dot_vectors];
  HEADGATE_UNROLL
  for (int word = 0; word < piece_words; ++word) {
    HEADGATE_UNROLL
    for (int token = 0; token < Tokens; ++token) {
      const Words input = splat_word(inputs + token * piece_input_bytes + 4 * word);
      HEADGATE_UNROLL
      for (int vector = 0; vector < dot_vectors; ++vector) {
        Words& place = sums[token * panel_vectors + vector];
        const Words sum = word == 0 ? place : dots[token][vector];
        const Words code = codes[vector][word];
        dots[token][vector] =
            Kind == Codes::integer
                ? as<Words>(dot_pairs(as<Ints>(sum), code, input))
                : as<Words>(fma(as<Floats>(code), as<Floats>(input), as<Floats>(sum)));
        if (word + 1 == piece_words) {
          place = dots[token][vector];
        }
      }
    }
  }
}

// Adds a group's scaled products to the sums, and clears them.
template <Codes Kind>
void finish_group(Words* dots, const float* row_scales, const Operand& operand, int block,
                  float* sums) {
  const float* token_scales = Kind == Codes::integer ? operand.scales(block) : nullptr;
  for_panel_vectors(operand.tokens, [&](int token, int row, int index) {
    Words& dot = dots[index / lanes];
    const Floats products = Kind == Codes::integer
                                ? to_floats(as<Ints>(dot)) * token_scales[token]
                                : as<Floats>(dot) * (Kind == Codes::fp8 ? 256.0F : 1.0F);
    const Floats scale = Kind == Codes::f32 ? splat(1) : load(row_scales + row);
    store(sums + index, fma(products, scale, load(sums + index)));
    dot = Words{};
  });
}

// Fixed point (`integer`) and floats. Their products run on unscaled through a whole group.
template <Codes Kind>
[[gnu::flatten, gnu::noinline]] void multiply_words(const Panel& panel, const Operand& operand,
                                                    OutputFetcher output, float* sums) {
  const PanelFormat& format = *panel.format;
  const int count = operand.tokens;
  const std::byte* inputs = operand.data;
  Words dots[block_tokens * panel_vectors];
  std::memset(dots, 0, sizeof(Words) * panel_vectors * count);
  GroupScales groups;
  for (int block = 0, piece = 0; block < format.blocks(); ++block) {
    decode_scales(panel, block, groups);
    const std::uint8_t* stored = panel.pieces(block);
    for (int group = 0; group * format.whole.group < format.width(block); ++group) {
      const int end = min(piece + format.whole.group / format.piece_columns, format.pieces());
      for (; piece < end; ++piece) {
        HEADGATE_KEEP_LOOP
        for (int row = 0; row < panel_rows; row += pass_rows) {
          PieceCodes codes;
          read_words<Kind>(stored, row, codes);
          for_token_runs<dot_chains / dot_vectors>(count, [&](auto run, int first) {
            multiply_piece<run, Kind>(codes, inputs + first * piece_input_bytes,
                                      dots + first * panel_vectors + row / lanes);
          });
        }
        stored += format.piece_bytes;
        inputs += count * piece_input_bytes;
        output.advance();
      }
      finish_group<Kind>(dots, groups.scale[group], operand, block, sums);
    }
  }
}

using Product = void (*)(const Panel&, const Operand&, OutputFetcher, float*);

template <bool Zen, StepShape Shape>
Product product_of(int tokens) {
  constexpr Stepping for_few = Shape.stepping(Zen, 1);
  return Shape.stepping(Zen, tokens) == for_few ? multiply_bytes<Shape, for_few>
                                                : multiply_bytes<Shape, Shape.stepping(Zen)>;
}

// A table's layout has no minimums.
template <bool Zen, int Bits, bool Table = false>
Product byte_product(const Layout& layout, int tokens) {
  using Choice = Product (*)(int tokens);
  static constexpr Choice by_shape[2][2] = {{product_of<Zen, StepShape{Bits, Table, 1}>,
                                             product_of<Zen, StepShape{Bits, Table, 1, !Table}>},
                                            {product_of<Zen, StepShape{Bits, Table, 2}>,
                                             product_of<Zen, StepShape{Bits, Table, 2, !Table}>}};
  const StepShape shape = StepShape::of(layout);
  return by_shape[shape.parts - 1][shape.minimums](tokens);
}

template <bool Zen>
Product product_for(const Layout& layout, int tokens) {
  switch (layout.codes) {
    case Codes::f32:
      return multiply_words<Codes::f32>;
    case Codes::fp8:
      return multiply_words<Codes::fp8>;
    case Codes::table:
      return byte_product<Zen, 4, true>(layout, tokens);
    default:
      break;
  }
  switch (layout.bits) {
    case 3:
      return byte_product<Zen, 3>(layout, tokens);
    case 4:
      return byte_product<Zen, 4>(layout, tokens);
    case 5:
      return byte_product<Zen, 5>(layout, tokens);
    case 6:
      return byte_product<Zen, 6>(layout, tokens);
    case 8:
      return byte_product<Zen, 8>(layout, tokens);
    default:
      return multiply_words<Codes::integer>;
  }
}

template <bool Zen>
[[gnu::flatten]] void multiply(const Panel& panel, const Operand& block, const SumsTarget& target,
                               float* sums) {
  std::memset(sums, 0, sizeof(float) * panel_rows * block.tokens);
  const OutputFetcher output(target, block.tokens, panel.format->pieces());
  product_for<Zen>(panel.format->layout, block.tokens)(panel, block, output, sums);
}

[[gnu::flatten]] inline void swiglu(const float* gates, float* ups, const float* row_gates,
                                    int count) {
  for (int token = 0; token < count; ++token) {
    const float weight = row_gates != nullptr ? sigmoid(row_gates[token]) : 1;
    for (int i = token * panel_rows; i < (token + 1) * panel_rows; i += lanes) {
      store(ups + i, silu(load(gates + i)) * load(ups + i) * weight);
    }
  }
}

[[gnu::flatten]] inline void store_sums(const float* sums, int count, const SumsTarget& target) {
  const auto [output, stride, rows, bias, accumulate, weight] = target;
  for (int token = 0; token < count; ++token) {
    for (int row = 0; row < rows; row += lanes) {
      float* place = output + token * stride + row;
      Floats value = load(sums + token * panel_rows + row);
      value += bias != nullptr ? load_some(bias + row, rows - row, 0) : Floats{};
      const Floats before = accumulate ? load_some(place, rows - row, 0) : Floats{};
      store_some(place, rows - row, fma(value, splat(weight), before));
    }
  }
}

}  // namespace headgate::engine::cpu::HEADGATE_ISA
