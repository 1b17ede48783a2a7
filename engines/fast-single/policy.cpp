#include "engines/fast-single/policy.h"

#include <algorithm>

namespace headgate::engine {
namespace {

using namespace std::chrono_literals;

class FastSingle final : public Policy {
 public:
  std::string_view name() const override { return "fast-single"; }
  int default_concurrency() const override { return 4; }
  int most_prefill_tokens() const override { return 1024; }

  // Beside running streams, a prompt takes two steps' time. Alone, it stops often enough that a
  // chat which arrives meanwhile hardly waits. Under the floors, a step mostly waits for weights.
  double prefill_budget(const Pace& pace, int decoding) const override {
    return decoding > 0 ? std::max(24.0, 2 * pace.decode_step / pace.prefill_token)
                        : std::max(96.0, 250ms / pace.prefill_token);
  }

  // Chats first; otherwise in order of arrival.
  Seconds delay(RequestClass request_class, Seconds prefill_time) const override {
    return request_class == RequestClass::agent ? 10s + 2 * prefill_time : 0s;
  }
};

}  // namespace

const Policy& fast_single_policy() {
  static const FastSingle policy;
  return policy;
}

}  // namespace headgate::engine
