#include "router/prefix_index.h"

#include <xxhash.h>

#include <algorithm>

namespace headgate::router {

std::vector<BlockHash> hash_blocks(std::span<const Token> prompt, std::uint64_t cache_salt) {
  std::vector<BlockHash> blocks;
  blocks.reserve(prompt.size() / block_tokens);
  for (BlockHash hash = cache_salt; prompt.size() >= block_tokens;) {
    hash = XXH3_64bits_withSeed(prompt.data(), block_tokens * sizeof(Token), hash);
    blocks.push_back(hash);
    prompt = prompt.subspan(block_tokens);
  }
  return blocks;
}

void PrefixIndex::insert(std::span<const BlockHash> prompt) {
  for (std::size_t i = std::min(prompt.size(), capacity_); i-- > 0;) {
    const auto [place, fresh] = places_.try_emplace(prompt[i]);
    if (fresh) {
      place->second = recent_.insert(recent_.begin(), prompt[i]);
    } else {
      recent_.splice(recent_.begin(), recent_, place->second);
    }
  }
  while (recent_.size() > capacity_) {
    places_.erase(recent_.back());
    recent_.pop_back();
  }
}

std::size_t PrefixIndex::matched_blocks(std::span<const BlockHash> prompt) const {
  const auto present = [this](BlockHash block) { return places_.contains(block); };
  return std::ranges::partition_point(prompt, present) - prompt.begin();
}

}  // namespace headgate::router
