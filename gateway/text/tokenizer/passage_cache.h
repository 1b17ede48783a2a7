// The tokens of recently seen passages. A passage is the text between two added tokens, such as
// one message, and its tokens depend on nothing around it; so a follow-up turn encodes only the
// passages that are new.
#pragma once

#include <cstddef>
#include <list>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engines/protocol/messages.h"

namespace headgate::text {

// Thread-safe. Past its capacity it forgets the passages that were used longest ago.
class PassageCache {
 public:
  explicit PassageCache(std::size_t capacity_bytes) : capacity_(capacity_bytes) {}

  // Appends the passage's tokens, if it is known.
  bool append_to(std::string_view passage, std::vector<Token>& tokens);

  void store(std::string_view passage, std::span<const Token> tokens);

 private:
  struct Entry {
    std::string passage;
    std::vector<Token> tokens;
  };
  struct Key {
    explicit Key(std::string_view text);
    std::size_t hash;  // computed before the lock is taken
    std::string_view passage;
    bool operator==(const Key&) const = default;
  };
  struct KeyHash {
    std::size_t operator()(const Key& key) const { return key.hash; }
  };

  const std::size_t capacity_;
  std::mutex mutex_;
  std::size_t used_ = 0;
  std::list<Entry> entries_;  // last used first
  std::unordered_map<Key, std::list<Entry>::iterator, KeyHash> index_;
};

}  // namespace headgate::text
