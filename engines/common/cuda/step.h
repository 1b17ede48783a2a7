// The batch of a pass, in device memory. Its addresses and the launches depend only on its counts,
// never on tokens, positions, pages or slots, so steps of one shape replay one graph.
#pragma once

#include "engines/common/cuda/mailbox.h"

namespace headgate::engine::cuda {

struct Sequence {
  int first_token = 0;  // its first row in the batch
  int count = 0;
  int position = 0;
  int first_page = 0;         // in Step::pages
  const int* kept = nullptr;  // null unless it is tentative
};

// A run of one sequence's rows, which one block works on.
struct Stretch {
  Sequence sequence;
  int first = 0;  // counted from the sequence's first row
  int count = 0;  // 0 or less for a block that has nothing to do
};

// The nth leg of every sequence: what one launch of a recurrence works on.
struct Round {
  const Leg* legs = nullptr;  // [sequences]. One that has fewer legs has no rows here
  int short_rows = 0;         // the most of any leg that has up to max_verified_rows
  bool has_long = false;      // whether some leg has more
};

using Rounds = std::array<Round, max_state_saves + 1>;

struct Step {
  Sequence* sequences = nullptr;
  Token* tokens = nullptr;
  int* owners = nullptr;  // [tokens]: the index of each token's sequence
  int* output_rows = nullptr;
  int* pages = nullptr;
  int sequence_count = 0;
  int token_count = 0;
  int output_count = 0;
  int longest = 0;          // the most new tokens of any sequence
  int tentative_count = 0;  // tentative sequences, which come first

  // Blocks that cover every sequence with stretches of `size` rows, when a token is `token_rows`
  // rows. Each sequence gets one to spare, which makes the number independent of their lengths.
  constexpr int stretches(int size, int token_rows = 1) const {
    return token_count * token_rows / size + sequence_count;
  }

  constexpr int first_stretch(int sequence, int size, int token_rows = 1) const {
    return sequences[sequence].first_token * token_rows / size + sequence;
  }

  constexpr int owner_of_stretch(int index, int size, int token_rows = 1) const {
    int low = 0;
    for (int high = sequence_count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (first_stretch(middle, size, token_rows) <= index ? low : high) = middle;
    }
    return low;
  }

  constexpr Stretch stretch(int index, int size, int token_rows = 1) const {
    const int owner = owner_of_stretch(index, size, token_rows);
    const int first = (index - first_stretch(owner, size, token_rows)) * size;
    const int left = sequences[owner].count * token_rows - first;
    return {sequences[owner], first, left < size ? left : size};
  }
};

struct Pass {
  Step step;
  Rounds rounds;
};

// The most that a step's passes and its write put in the mailbox.
Mailbox::Room room_for_passes(const StepLimits& limits);

// Sends the batch and follows its links. Throws if it is beyond the limits or does not add up.
Pass begin_pass(const Workspace& workspace, const StepLimits& limits, const Batch& batch);

void write(const Workspace& workspace, std::span<const Write> writes);

}  // namespace headgate::engine::cuda
