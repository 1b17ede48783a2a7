#include "bench/prompts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <string_view>

namespace headgate::bench {
namespace {

// Most tokenizers give each of these, with the space before it, one token.
constexpr auto vocabulary = std::to_array<std::string_view>(
    {"air",      "back",   "ball",   "bank",   "bed",    "bird",   "blue",  "boat",   "body",
     "book",     "box",    "bridge", "car",    "chair",  "child",  "city",  "cloud",  "cold",
     "color",    "corner", "day",    "door",   "dream",  "earth",  "end",   "eye",    "face",
     "family",   "farm",   "field",  "fire",   "fish",   "floor",  "food",  "forest", "friend",
     "game",     "garden", "glass",  "gold",   "green",  "ground", "hand",  "head",   "heart",
     "hill",     "home",   "horse",  "hour",   "house",  "island", "king",  "lake",   "land",
     "letter",   "life",   "light",  "line",   "map",    "market", "money", "moon",   "morning",
     "mountain", "music",  "name",   "night",  "number", "paper",  "park",  "path",   "people",
     "picture",  "place",  "plant",  "rain",   "red",    "river",  "road",  "rock",   "room",
     "school",   "sea",    "ship",   "sky",    "snow",   "song",   "sound", "star",   "stone",
     "story",    "street", "summer", "sun",    "table",  "time",   "town",  "train",  "tree",
     "voice",    "wall",   "water",  "window", "winter"});

// No text ends on this word, so the first tokens of the answer are visible ones.
const std::string ending = " the";

}  // namespace

Prompts::Prompts(Counter count, std::uint64_t seed)
    : count_(std::move(count)), random_(seed), ending_tokens_(count_(ending)) {
  const std::int64_t tokens = count_(words(std::ssize(vocabulary))) - ending_tokens_;
  if (tokens < std::ssize(vocabulary) / 4) {
    throw std::runtime_error("the server's prompt_tokens does not follow the prompt's length");
  }
  tokens_per_word_ = static_cast<double>(tokens) / vocabulary.size();
}

// Every word is used once before any is used again, which keeps the count of tokens steady.
std::string Prompts::words(std::int64_t count) {
  auto deck = vocabulary;
  std::string text;
  for (std::int64_t i = 0; i < count; ++i) {
    if (i % deck.size() == 0) {
      std::ranges::shuffle(deck, random_);
    }
    text.append(" ").append(deck[i % deck.size()]);
  }
  return text + ending;
}

std::string Prompts::make(std::int64_t tokens) {
  return words(std::llround(static_cast<double>(tokens - ending_tokens_) / tokens_per_word_));
}

std::int64_t Prompts::count_continuation(const std::string& text) const {
  return count_(ending + text) - ending_tokens_;
}

}  // namespace headgate::bench
