// An estimate of the prompts in one engine's cache: the blocks most recently sent there, no more
// of them than the cache holds.
//
// A block is always more recent than those that follow it, so it outlives them. The blocks of a
// prompt that are present are therefore a prefix of it, and a binary search finds its end.
#pragma once

#include <list>
#include <span>
#include <unordered_map>

#include "router/router.h"

namespace headgate::router {

class PrefixIndex {
 public:
  explicit PrefixIndex(std::size_t capacity = 0) : capacity_(capacity) {}
  PrefixIndex(PrefixIndex&&) = default;
  PrefixIndex& operator=(PrefixIndex&&) = default;

  // `prompt` comes from hash_blocks().
  void insert(std::span<const BlockHash> prompt);
  std::size_t matched_blocks(std::span<const BlockHash> prompt) const;

  std::size_t size() const { return places_.size(); }

 private:
  std::size_t capacity_;
  std::list<BlockHash> recent_;  // newest first
  std::unordered_map<BlockHash, std::list<BlockHash>::iterator> places_;
};

}  // namespace headgate::router
