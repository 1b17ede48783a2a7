// Chooses what each step computes: a token for every stream, and then chunks of prompts, in order
// and within the budget. Chats come before agents. A prompt that shares its start with one under
// way lends that one its turn, and then finds the shared part in the cache.
//
// A request is admitted when its prompt's turn comes and there are pages for all of it. Streams
// take further pages as they grow. When none is left, or a chat finds no room, the request that is
// last in order gives its own back and later resumes from the prefix cache, so an admitted request
// never fails for memory.
//
// A step may still be in flight while the next is planned. The device works in order, so a chunk
// counts as computed once it is queued. A stream's rows count only when the host has seen them, and
// a sequence with unseen tokens can be neither removed nor preempted.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "engines/common/runtime/budget.h"
#include "engines/common/runtime/sequence.h"

namespace headgate::engine {

struct Chunk {
  Sequence* sequence = nullptr;
  int count = 0;
};

struct Schedule {
  std::vector<Sequence*> streams;  // each has pages for its tokens, the unseen ones too
  std::vector<Chunk> chunks;
};

class Scheduler {
 public:
  Scheduler(const Policy& policy, CacheMemory memory, int concurrency);

  Sequence& add(protocol::Generate request, const Pace& pace);
  // Does nothing if the request has ended.
  void remove(protocol::RequestId id);

  // None if it has to preempt while some sequence has unseen tokens: see those, and ask again.
  // Each chunk has to be queued with its lease's route, and advanced, before the next plan.
  std::optional<Schedule> plan_step(const Pace& pace);
  // Tries to make a sequence's pages cover `length` tokens, for drafts. It preempts nobody.
  bool extend(Sequence& sequence, int length);
  // `count` more of its tokens are computed.
  void advance(Sequence& sequence, int count);

  bool idle() const { return sequences_.empty(); }
  protocol::Load load() const;
  std::optional<protocol::CacheChange> take_cache_change() { return cache_.take_change(); }
  const PrefixCache& cache() const { return cache_; }
  std::int64_t preemptions() const { return preemptions_; }

 private:
  enum class Admission : std::uint8_t { admitted, no_room, unseen_tokens };

  // A step while it is planned.
  struct Plan {
    Schedule schedule;
    StepShape shape;
    const Sequence* blocked = nullptr;  // it found no room
  };

  bool make_room(Sequence& sequence);
  bool plan_prompts(Plan& plan, RequestClass request_class, const Pace& pace);
  bool may_admit(const Plan& plan, const Sequence& sequence) const;
  bool add_chunk(Plan& plan, Sequence& sequence, int end, Seconds step_time, const Pace& pace);
  void route_states(const Schedule& schedule);
  Sequence* leader_of(const Sequence& sequence);
  Admission displace_agents(Sequence& chat, Schedule& schedule);
  bool admit(Sequence& sequence);
  void suspend(Sequence& sequence);
  bool agents_wait_for_chats(const Schedule& schedule) const;

  Budget budget_;
  PrefixCache cache_;
  int concurrency_;
  std::vector<int> free_slots_;
  std::list<Sequence> sequences_;  // chats and then agents, each in order of `due`
  // They found too few pages, and none have been given back since. Looking costs a walk of a
  // prefix.
  std::vector<const Sequence*> short_of_pages_;
  std::vector<const Sequence*> passers_;  // running chats that went ahead of a blocked agent
  std::int64_t preemptions_ = 0;
};

}  // namespace headgate::engine
