// Owns the pages and the saved recurrent states, and remembers which tokens they hold.
//
// Computed pages form a radix tree with a page in each node. A running sequence has a lease: a path
// of full pages in the tree, which it shares and never writes, and then pages of its own. Every
// page is free, a lease's own, or in the tree; those in the tree that no lease holds are reused,
// the least recently used first.
//
// A model with recurrent state can resume only where that state was saved. Any other resumes at the
// exact token where its prompt departs from the cache.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engines/protocol/messages.h"

namespace headgate::engine {

// The memory that the cache indexes.
struct CacheMemory {
  int pages = 0;
  std::function<void(int from, int to)> copy_page;
  // Slots below `live_states` belong to running sequences; `saved_states` more are the cache's.
  // Both are 0 for a model without recurrent state.
  int live_states = 0;
  int saved_states = 0;
  std::function<void(int from, int to)> copy_state;
};

class PrefixCache {
  struct Node;

 public:
  class Lease {
   public:
    std::span<const std::int32_t> pages() const { return pages_; }
    int state_slot() const { return state_slot_; }
    int cached_tokens() const { return cached_tokens_; }  // when it began

   private:
    friend PrefixCache;
    std::vector<std::int32_t> pages_;
    Node* last_shared_ = nullptr;  // a root if nothing is shared
    int shared_pages_ = 0;
    int state_slot_ = 0;
    int cached_tokens_ = 0;
  };

  explicit PrefixCache(CacheMemory memory);
  ~PrefixCache();

  // How many tokens a lease would not have to compute. The last token always has to be.
  int cached_tokens(std::uint64_t salt, std::span<const Token> tokens);

  // A lease with pages for all of `tokens`, holding their cached prefix; none if there is no room.
  std::optional<Lease> acquire(std::uint64_t salt, std::span<const Token> tokens);

  // Makes the lease cover `length` tokens; false if there is no room.
  bool grow(Lease& lease, int length);

  // In these three, `computed` is all that the lease's pages and state hold.
  // Shares the pages that are full.
  void publish(Lease& lease, std::span<const Token> computed);
  // Lets later sequences resume from exactly here, recurrent state included.
  void save(Lease& lease, std::span<const Token> computed);
  void release(Lease lease, std::span<const Token> computed);

  bool saves_states() const { return memory_.saved_states > 0; }

  // Pages that no lease holds.
  int available_pages() const { return static_cast<int>(free_pages_.size() + idle_.size()); }

 private:
  // Where a sequence can resume: after `whole`'s path, and `extra` tokens of the page of `partial`.
  struct Match {
    Node* whole = nullptr;
    Node* partial = nullptr;
    int pages = 0;
    int extra = 0;
  };

  Match match_tokens(Node& root, std::span<const Token> tokens) const;
  Match match_states(Match match, std::span<const Token> tokens) const;
  Match find(std::uint64_t salt, std::span<const Token> tokens);
  Node& add_child(Node& parent, std::span<const Token> tokens, int page);
  Node* keep_tail(Lease& lease, std::span<const Token> computed, bool give_page);
  void save_state(Node& node, int live_slot);
  void drop_state(Node& node);
  int take_page();
  void hold(Node& node);
  void let_go(Node& node);

  CacheMemory memory_;
  std::map<std::uint64_t, std::unique_ptr<Node>> roots_;  // by salt
  std::vector<int> free_pages_;
  std::vector<int> free_live_states_;
  std::vector<int> free_saved_states_;
  // Both oldest first. A node is let go before its parent, so the first idle one is a leaf.
  std::list<Node*> idle_;
  std::list<Node*> with_state_;
};

}  // namespace headgate::engine
