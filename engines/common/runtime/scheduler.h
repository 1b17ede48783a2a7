// Chooses what each step computes: a token for every stream, and then chunks of prompts, in the
// policy's order and within its budget.
//
// A request is admitted when its prompt's turn comes and there are pages for all of it. Streams
// take further pages as they grow. When none is left, the request that is last in order gives its
// own back and later resumes from the prefix cache, so an admitted request never fails for memory.
#pragma once

#include <list>
#include <vector>

#include "engines/common/runtime/policy.h"
#include "engines/common/runtime/sequence.h"

namespace headgate::engine {

struct Chunk {
  Sequence* sequence = nullptr;
  int count = 0;
};

class Scheduler {
 public:
  Scheduler(const Policy& policy, CacheMemory memory, int concurrency);

  void add(protocol::Generate request, const Pace& pace);
  // Does nothing if the request has ended.
  void remove(protocol::RequestId id);

  std::vector<Chunk> plan_step(const Pace& pace);
  void complete(const Chunk& chunk);

  bool idle() const { return sequences_.empty(); }
  protocol::Load load() const;
  int available_pages() const { return cache_.available_pages(); }

 private:
  bool admit(Sequence& sequence);
  void suspend(Sequence& sequence);
  void make_room(Sequence& sequence);
  bool saves_at(const Sequence& sequence, int position) const;
  int chunk_length(const Sequence& sequence, int budget) const;

  const Policy& policy_;
  PrefixCache cache_;
  int concurrency_;
  int running_ = 0;
  std::list<Sequence> sequences_;  // in order of `due`
};

}  // namespace headgate::engine
