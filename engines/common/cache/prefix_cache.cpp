#include "engines/common/cache/prefix_cache.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engines/common/device/operations.h"

namespace headgate::engine {
namespace {

using Tokens = std::span<const Token>;

struct TokenOrder {
  bool operator()(Tokens a, Tokens b) const { return std::ranges::lexicographical_compare(a, b); }
};

// The tokens of one page, or as many of them as there are.
Tokens page_of(Tokens tokens, int page) {
  const Tokens rest = tokens.subspan(page * page_tokens);
  return rest.first(std::min<std::size_t>(rest.size(), page_tokens));
}

int common_length(Tokens a, Tokens b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

// Handed out from the back, so the lowest comes first and memory is touched no sooner than needed.
std::vector<int> free_list(int first, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.rbegin(), numbers.rend(), first);
  return numbers;
}

int pop(std::vector<int>& numbers) {
  const int number = numbers.back();
  numbers.pop_back();
  return number;
}

}  // namespace

// A node with less than a page of tokens is a leaf.
struct PrefixCache::Node {
  Node* parent = nullptr;
  std::vector<Token> tokens;
  int page = 0;
  std::map<Tokens, std::unique_ptr<Node>, TokenOrder> children;  // keys view their tokens
  int leases = 0;
  std::optional<int> state;  // saved after the last of `tokens`
  std::list<Node*>::iterator in_idle;
  std::list<Node*>::iterator in_with_state;

  Node* child(Tokens key) const {
    const auto found = children.find(key);
    return found == children.end() ? nullptr : found->second.get();
  }
};

PrefixCache::PrefixCache(CacheMemory memory)
    : memory_(std::move(memory)),
      free_pages_(free_list(0, memory_.pages)),
      free_live_states_(free_list(0, memory_.live_states)),
      free_saved_states_(free_list(memory_.live_states, memory_.saved_states)) {}

// Leaf by leaf: a long context is a path too deep to destroy recursively.
PrefixCache::~PrefixCache() {
  std::vector<std::unique_ptr<Node>> nodes;
  nodes.reserve(roots_.size());
  for (auto& [salt, root] : roots_) {
    nodes.push_back(std::move(root));
  }
  while (!nodes.empty()) {
    const std::unique_ptr<Node> node = std::move(nodes.back());
    nodes.pop_back();
    for (auto& [key, child] : node->children) {
      nodes.push_back(std::move(child));
    }
  }
}

PrefixCache::Match PrefixCache::match_tokens(Node& root, Tokens tokens) const {
  Match match{.whole = &root};
  for (; (match.pages + 1) * page_tokens <= std::ssize(tokens); ++match.pages) {
    Node* child = match.whole->child(page_of(tokens, match.pages));
    if (child == nullptr) {
      break;
    }
    match.whole = child;
  }
  // In sorted order, the child that shares most with the rest is a neighbour of its place.
  const Tokens rest = page_of(tokens, match.pages);
  const auto& children = match.whole->children;
  auto neighbour = children.lower_bound(rest);
  if (neighbour != children.begin()) {
    --neighbour;
  }
  for (int tried = 0; tried < 2 && neighbour != children.end(); ++tried, ++neighbour) {
    if (const int length = common_length(neighbour->first, rest); length > match.extra) {
      match.partial = neighbour->second.get();
      match.extra = length;
    }
  }
  return match;
}

// Backs up from a match of tokens to the last saved state on its way.
PrefixCache::Match PrefixCache::match_states(Match match, Tokens tokens) const {
  for (Node* whole = match.whole;; whole = whole->parent, --match.pages) {
    const Tokens rest = page_of(tokens, match.pages);
    for (auto child = whole->children.upper_bound(rest); child != whole->children.begin();) {
      const auto& [key, node] = *--child;
      const int length = common_length(key, rest);
      if (length == 0) {
        break;
      }
      if (node->state && length == std::ssize(key) && length < page_tokens) {
        return {whole, node.get(), match.pages, length};
      }
    }
    if (whole->state || whole->parent == nullptr) {
      return {.whole = whole, .pages = match.pages};
    }
  }
}

PrefixCache::Match PrefixCache::find(std::uint64_t salt, Tokens tokens) {
  std::unique_ptr<Node>& root = roots_[salt];
  if (!root) {
    root = std::make_unique<Node>();
  }
  const Tokens reusable = tokens.first(tokens.size() - 1);
  const Match match = match_tokens(*root, reusable);
  return memory_.live_states > 0 ? match_states(match, reusable) : match;
}

int PrefixCache::cached_tokens(std::uint64_t salt, Tokens tokens) {
  const Match match = find(salt, tokens);
  return match.pages * page_tokens + match.extra;
}

std::optional<PrefixCache::Lease> PrefixCache::acquire(std::uint64_t salt, Tokens tokens) {
  const Match match = find(salt, tokens);
  const int length = static_cast<int>(tokens.size());
  int needed = pages_for(length) - match.pages;
  for (const Node* node = match.whole; node->parent != nullptr; node = node->parent) {
    needed += node->leases == 0 ? 1 : 0;
  }
  const bool recurrent = memory_.live_states > 0;
  if (needed > available_pages() || (recurrent && free_live_states_.empty())) {
    return std::nullopt;
  }

  Lease lease;
  lease.last_shared_ = match.whole;
  lease.shared_pages_ = match.pages;
  lease.cached_tokens_ = match.pages * page_tokens + match.extra;
  lease.state_slot_ = recurrent ? pop(free_live_states_) : 0;
  for (Node* node = match.whole; node->parent != nullptr; node = node->parent) {
    hold(*node);
    lease.pages_.push_back(node->page);
  }
  std::ranges::reverse(lease.pages_);

  Node& source = match.partial != nullptr ? *match.partial : *match.whole;
  if (source.state) {
    memory_.copy_state(*source.state, lease.state_slot_);
  }
  if (match.partial != nullptr) {
    if (source.leases == 0) {
      idle_.splice(idle_.end(), idle_, source.in_idle);
    }
    // Taking a page may evict the source, whose contents last until the next step.
    const int from = source.page;
    lease.pages_.push_back(take_page());
    if (from != lease.pages_.back()) {
      memory_.copy_page(from, lease.pages_.back());
    }
  }
  grow(lease, length);
  return lease;
}

bool PrefixCache::grow(Lease& lease, int length) {
  while (std::ssize(lease.pages_) < pages_for(length)) {
    if (available_pages() == 0) {
      return false;
    }
    lease.pages_.push_back(take_page());
  }
  return true;
}

void PrefixCache::publish(Lease& lease, Tokens computed) {
  for (int& index = lease.shared_pages_; (index + 1) * page_tokens <= std::ssize(computed);
       ++index) {
    Node* node = lease.last_shared_->child(page_of(computed, index));
    if (node == nullptr) {
      node = &add_child(*lease.last_shared_, page_of(computed, index), lease.pages_[index]);
    } else {
      free_pages_.push_back(std::exchange(lease.pages_[index], node->page));
    }
    hold(*node);
    lease.last_shared_ = node;
  }
}

// Returns the node that ends where `computed` does, or null if there is no room for one. A partly
// filled page goes into the tree itself if `give_page`, or else as a copy.
PrefixCache::Node* PrefixCache::keep_tail(Lease& lease, Tokens computed, bool give_page) {
  publish(lease, computed);
  Node& parent = *lease.last_shared_;
  const Tokens tail = page_of(computed, lease.shared_pages_);
  if (tail.empty()) {
    return parent.parent != nullptr ? &parent : nullptr;
  }
  if (Node* node = parent.child(tail)) {
    return node;
  }
  const int own = lease.pages_[lease.shared_pages_];
  if (give_page) {
    lease.pages_.erase(lease.pages_.begin() + lease.shared_pages_);
    return &add_child(parent, tail, own);
  }
  if (available_pages() == 0) {
    return nullptr;
  }
  const int page = take_page();
  memory_.copy_page(own, page);
  return &add_child(parent, tail, page);
}

void PrefixCache::save(Lease& lease, Tokens computed) {
  if (Node* node = keep_tail(lease, computed, false)) {
    save_state(*node, lease.state_slot_);
  }
}

void PrefixCache::release(Lease lease, Tokens computed) {
  if (Node* node = keep_tail(lease, computed, true)) {
    save_state(*node, lease.state_slot_);
  }
  if (memory_.live_states > 0) {
    free_live_states_.push_back(lease.state_slot_);
  }
  free_pages_.insert(free_pages_.end(), lease.pages_.rbegin(),
                     lease.pages_.rend() - lease.shared_pages_);
  for (Node* node = lease.last_shared_; node->parent != nullptr; node = node->parent) {
    let_go(*node);
  }
}

PrefixCache::Node& PrefixCache::add_child(Node& parent, Tokens tokens, int page) {
  auto owner = std::make_unique<Node>();
  Node& node = *owner;
  node.parent = &parent;
  node.tokens.assign(tokens.begin(), tokens.end());
  node.page = page;
  node.in_idle = idle_.insert(idle_.end(), &node);
  parent.children.emplace(node.tokens, std::move(owner));
  return node;
}

void PrefixCache::save_state(Node& node, int live_slot) {
  if (!saves_states()) {
    return;
  }
  if (node.state) {
    with_state_.splice(with_state_.end(), with_state_, node.in_with_state);
    return;
  }
  if (free_saved_states_.empty()) {
    drop_state(*with_state_.front());
  }
  node.state = pop(free_saved_states_);
  node.in_with_state = with_state_.insert(with_state_.end(), &node);
  memory_.copy_state(live_slot, *node.state);
}

void PrefixCache::drop_state(Node& node) {
  if (node.state) {
    free_saved_states_.push_back(*node.state);
    with_state_.erase(node.in_with_state);
    node.state.reset();
  }
}

int PrefixCache::take_page() {
  if (!free_pages_.empty()) {
    return pop(free_pages_);
  }
  Node& oldest = *idle_.front();
  idle_.pop_front();
  drop_state(oldest);
  const int page = oldest.page;
  auto& siblings = oldest.parent->children;
  siblings.erase(siblings.find(oldest.tokens));
  return page;
}

void PrefixCache::hold(Node& node) {
  if (node.leases++ == 0) {
    idle_.erase(node.in_idle);
  }
}

void PrefixCache::let_go(Node& node) {
  if (--node.leases == 0) {
    node.in_idle = idle_.insert(idle_.end(), &node);
  }
}

}  // namespace headgate::engine
