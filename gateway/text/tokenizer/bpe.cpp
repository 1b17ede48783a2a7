#include "gateway/text/tokenizer/bpe.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <queue>
#include <string>
#include <utility>

namespace headgate::text {
namespace {

// Up to this many bytes, rescanning the word after each merge beats keeping a queue.
constexpr std::size_t short_word = 64;

// Up to this many, a heap beats buckets.
constexpr std::size_t medium_word = 1024;

constexpr std::size_t filter_bits_per_slot = 4;

std::size_t pair_hash(Token left, Token right) {
  const std::uint64_t pair =
      static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
  return pair * 0x9E3779B97F4A7C15 >> 32;
}

}  // namespace

inline std::size_t Bpe::slot_of(Token left, Token right) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = pair_hash(left, right) & mask;
  while (slots_[slot].rank != no_rank &&
         (slots_[slot].left != left || slots_[slot].right != right)) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

inline Bpe::Rank Bpe::rank_of(Token left, Token right) const {
  const bool maybe =
      maybe_merges_[pair_hash(left, right) & (filter_bits_per_slot * slots_.size() - 1)];
  return maybe ? slots_[slot_of(left, right)].rank : no_rank;
}

// Merges a word of any length in time proportional to it. Candidate pairs wait in one bucket for
// each rank, and a bucket is swept from left to right, where a heap would cost a logarithm and a
// cache miss for every pair.
class Bpe::LongWord {
 public:
  LongWord(const Bpe& bpe, std::string_view word)
      : bpe_(bpe), sweeping_(word.size() <= medium_word ? no_rank : 0) {
    symbols_.reserve(word.size());
    for (const unsigned char byte : word) {
      if (bpe.byte_tokens_[byte] != no_token) {
        const Position position = end();
        symbols_.push_back({bpe.byte_tokens_[byte], position - 1, position + 1});
      }
    }
    for (Position position = 0; position < end(); ++position) {
      offer(position);
    }
  }

  void encode(std::vector<Token>& tokens) {
    merge_overtaking();
    while (!buckets_.empty()) {
      auto bucket = buckets_.extract(buckets_.begin());
      sweeping_ = bucket.key();
      if (!std::ranges::is_sorted(bucket.mapped())) {
        std::ranges::stable_sort(bucket.mapped());
      }
      for (const Position position : bucket.mapped()) {
        merge(sweeping_, position);
        merge_overtaking();
      }
    }
    for (Position position = 0; position < end(); position = symbols_[position].next) {
      tokens.push_back(symbols_[position].token);
    }
  }

 private:
  using Position = std::int32_t;
  using Candidate = std::pair<Rank, Position>;

  struct Symbol {
    Token token;  // no_token once merged into the symbol before it
    Position previous;
    Position next;
  };

  Position end() const { return static_cast<Position>(symbols_.size()); }

  void merge_overtaking() {
    while (!overtaking_.empty()) {
      const auto [rank, position] = overtaking_.top();
      overtaking_.pop();
      merge(rank, position);
    }
  }

  // Queues the pair that starts at `position`.
  void offer(Position position) {
    if (position < 0 || symbols_[position].next == end()) {
      return;
    }
    const Symbol& left = symbols_[position];
    const Rank rank = bpe_.rank_of(left.token, symbols_[left.next].token);
    if (rank < sweeping_) {
      overtaking_.emplace(rank, position);
    } else if (rank != no_rank) {
      buckets_[rank].push_back(position);
    }
  }

  // Does nothing if another merge has taken either half since the pair was queued.
  void merge(Rank rank, Position position) {
    const Merge& rule = bpe_.merges_[rank];
    Symbol& left = symbols_[position];
    if (left.token != rule.left || left.next == end() || symbols_[left.next].token != rule.right) {
      return;
    }
    Symbol& right = symbols_[left.next];
    left.token = rule.result;
    left.next = right.next;
    right.token = no_token;
    if (left.next != end()) {
      symbols_[left.next].previous = position;
    }
    offer(left.previous);
    offer(position);
  }

  const Bpe& bpe_;
  std::vector<Symbol> symbols_;
  std::map<Rank, std::vector<Position>> buckets_;
  Rank sweeping_;  // the rank of the bucket at work; no_rank sends every pair to the heap
  // Pairs that a merge has just made and that outrank it. Lists converted from tiktoken have them.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> overtaking_;
};

Bpe::Bpe(const Vocabulary& vocabulary, std::vector<Merge> merges, bool ignore_merges,
         std::span<const Token> reserved)
    : vocabulary_(vocabulary),
      merges_(std::move(merges)),
      slots_(std::bit_ceil(2 * merges_.size() + 1)),
      maybe_merges_(filter_bits_per_slot * slots_.size()),
      byte_pair_ranks_(256 * 256),
      whole_(vocabulary.size()) {
  for (std::atomic<Whole>& whole : whole_) {
    whole.store(ignore_merges ? Whole::yes : Whole::unknown, std::memory_order_relaxed);
  }
  for (const Token token : reserved) {
    whole_[token] = Whole::no;
  }
  for (Rank rank = 0; rank < merges_.size(); ++rank) {
    const auto [left, right, result] = merges_[rank];
    if (whole_[result] != Whole::no) {
      slots_[slot_of(left, right)] = {left, right, rank};
      maybe_merges_[pair_hash(left, right) % maybe_merges_.size()] = true;
    }
  }
  for (int byte = 0; byte < 256; ++byte) {
    byte_tokens_[byte] = vocabulary.find(std::string(1, static_cast<char>(byte)));
  }
  for (int pair = 0; pair < 256 * 256; ++pair) {
    byte_pair_ranks_[pair] = rank_of(byte_tokens_[pair / 256], byte_tokens_[pair % 256]);
  }
}

void Bpe::merge_short(std::string_view word, std::vector<Token>& tokens) const {
  // A merge leaves a hole rather than moving what follows. Holes and last symbols have no rank.
  std::array<Token, short_word> symbols;
  std::array<Rank, short_word> ranks;  // of the pair that starts here
  std::array<std::uint8_t, short_word> next;
  std::array<std::uint8_t, short_word + 1> previous;
  std::size_t size = 0;
  unsigned char last_byte = 0;
  for (const unsigned char byte : word) {
    if (byte_tokens_[byte] == no_token) {
      continue;
    }
    if (size > 0) {
      ranks[size - 1] = byte_pair_ranks_[last_byte * 256 + byte];
    }
    symbols[size] = byte_tokens_[byte];
    next[size] = size + 1;
    previous[size + 1] = size;
    last_byte = byte;
    ++size;
  }
  while (size > 1) {
    std::uint64_t best = std::uint64_t{no_rank} << 8;
    for (std::size_t i = 0; i + 1 < size; ++i) {
      best = std::min(best, std::uint64_t{ranks[i]} << 8 | i);
    }
    if (best >> 8 == no_rank) {
      break;
    }
    const std::uint8_t left = best & 0xFF;
    const std::uint8_t following = next[next[left]];
    symbols[left] = merges_[best >> 8].result;
    ranks[next[left]] = no_rank;
    next[left] = following;
    previous[following] = left;
    ranks[left] = following < size ? rank_of(symbols[left], symbols[following]) : no_rank;
    if (left > 0) {
      ranks[previous[left]] = rank_of(symbols[previous[left]], symbols[left]);
    }
  }
  for (std::size_t i = 0; i < size; i = next[i]) {
    tokens.push_back(symbols[i]);
  }
}

void Bpe::encode(std::string_view word, std::vector<Token>& tokens) const {
  const Token token = vocabulary_.find(word);
  const Whole whole = token == no_token ? Whole::no : whole_[token].load(std::memory_order_relaxed);
  if (whole == Whole::yes) {
    tokens.push_back(token);
    return;
  }
  const std::size_t start = tokens.size();
  if (word.size() <= short_word) {
    merge_short(word, tokens);
  } else {
    LongWord(*this, word).encode(tokens);
  }
  if (whole == Whole::unknown) {
    const bool single = tokens.size() == start + 1 && tokens.back() == token;
    whole_[token].store(single ? Whole::yes : Whole::no, std::memory_order_relaxed);
  }
}

}  // namespace headgate::text
