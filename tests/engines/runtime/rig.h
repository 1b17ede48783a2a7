// An engine as a test drives it: requests in, whole answers out, and nothing that depends on time.
#pragma once

#include <map>

#include "engines/common/device/reference.h"
#include "engines/common/runtime/step_loop.h"
#include "engines/fast-single/policy.h"

namespace headgate::engine {

inline std::vector<Token> operator+(std::vector<Token> first, const std::vector<Token>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Answer {
  int cached_tokens = -1;
  std::vector<Token> tokens;
  std::vector<protocol::Logprobs> logprobs;
  std::optional<protocol::Finish> finish;
  std::string failure;
  int first_step = 0;
  std::vector<int> bursts;  // how many tokens each step gave
};

struct Setting {
  int chunk = 256;  // tokens of prompts in each step
  int concurrency = 4;
  int pages = 64;
  int context = 256;
  std::vector<Token> stop_tokens;
  const Policy* order = &fast_single_policy();
  bool overlap = false;
  int tentative_rows = 0;  // none: no speculation. Drafts count as nearly free
  const DrafterSource* drafter = nullptr;
  std::function<std::unique_ptr<Device>()> open = open_reference_device;
  // In place of one rank on that device.
  std::function<std::unique_ptr<Ranks>(const Program&, const Capacity&)> ranks;
  std::function<void(MemoryPlan&)> change_plan;
  std::size_t host_bytes = 0;
  bool shortest_first = false;  // else prompts of one class go in order of arrival
};

class Rig {
 public:
  // The last two rows of the vocabulary are padding.
  Rig(const ModelWeights& weights, const Setting& setting);

  void step();
  void drain();
  Answer serve(const protocol::Generate& request);

  struct DraftCounts {
    std::int64_t verified = 0;
    std::int64_t accepted = 0;
  };
  DraftCounts draft_counts() const;

 private:
  Rig(const Setting& setting, const Program& program, const MemoryPlan& plan);
  void record(const protocol::Output& output);

  std::unique_ptr<Policy> policy_;
  int steps_ = 0;

 public:
  StepLoop engine;
  std::map<protocol::RequestId, Answer> answers;
  protocol::Load load;
};

// A bias and a penalty take its output through `cycle` again and again, and so does its prompt: the
// look-up's every draft is right.
protocol::Generate recital(const std::vector<Token>& cycle, int max_tokens);

// `whole` is the request's answer from another engine. Cuts it after each of its tokens.
void expect_to_resume_anywhere(Rig& rig, protocol::Generate request, const Answer& whole);

// Sampled, with a penalty and log-probabilities. The id seeds the prompt and the draws.
protocol::Generate request_of(unsigned id, int length, int max_tokens = 12);

}  // namespace headgate::engine
