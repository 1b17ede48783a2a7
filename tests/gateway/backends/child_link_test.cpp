// The supervision of an engine's process.

#include <sys/ptrace.h>

#include "tests/gateway/backends/engine_rig.h"

namespace headgate::backends {
namespace {

using Supervised = Rig;

TEST_F(Supervised, ANewChildIsLoadingAndStartsWhenItIsResumed) {
  subject = &watched.emplace_back(child());
  io.run_for(50ms);
  EXPECT_TRUE(no_child_is_left());
  EXPECT_EQ(subject->engine.state(), State::loading);
  subject->engine.resume();
  run_until_up();
  EXPECT_THAT(subject->states, ElementsAre(State::up));
}

TEST_F(Supervised, SignalsMeantForTheGatewayLeaveAChildRunning) {
  watch(child());
  const std::string id = ask("P");
  for (const int ending : {SIGINT, SIGTERM, SIGHUP}) {
    kill(std::stoi(id), ending);
  }
  EXPECT_EQ(ask("P"), id);
}

TEST_F(Supervised, AChildThatNeverLoadsIsReplacedAndTheNextGetsLonger) {
  watch(
      child("/bin/sh", {.command = {"-c", "exec sleep 60"}, .back_off = at_once, .loading = 20ms}));
  EXPECT_EQ(subject->engine.failure(), "it had not loaded after 0.02 s");
  run_until([this] { return subject->engine.failure() == "it had not loaded after 0.04 s"; });
}

// Vitals come once a second, so a silence that they ended would never reach this limit.
TEST_F(Supervised, VitalsAreNoProgress) {
  watch(child(SCRIPTED_ENGINE, {.command = {"stuck"}, .silence = 2s, .back_off = at_once}));
  run_until([this] { return subject->engine.vitals() != nullptr; });
  EXPECT_THAT(ask("a"), HasSubstr("no progress for 2 s"));
}

TEST_F(Supervised, ACardThatKeepsFailingIsReportedAsLost) {
  watch(child(SCRIPTED_ENGINE, {.back_off = at_once, .cards = {"cuda:1"}}));
  for (int failure = 1; failure < 3; ++failure) {
    EXPECT_THAT(ask("T"), EndsWith("the card fell off the bus"));
    run_until_up();
  }
  EXPECT_THAT(ask("T"), HasSubstr("off the bus; it keeps failing, so cuda:1 counts as lost: see"));
}

// To its parent, a killed process has not ended while another process traces it.
class Tracer {
 public:
  explicit Tracer(pid_t traced) : traced_(traced), id_(fork()) {
    if (id_ == 0) {
      closefrom(STDERR_FILENO + 1);
      _exit(ptrace(PTRACE_SEIZE, traced, nullptr, nullptr) == 0 ? raise(SIGSTOP) : 1);
    }
    int status = 0;
    waitpid(id_, &status, WUNTRACED);
    holds = WIFSTOPPED(status);
  }
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  ~Tracer() {
    if (holds) {
      kill(id_, SIGKILL);
      waitpid(id_, nullptr, 0);
      waitpid(traced_, nullptr, 0);
    }
  }

  bool holds = false;

 private:
  pid_t traced_;
  pid_t id_;
};

TEST_F(Supervised, AChildThatCannotBeKilledBlocksNeitherARestartNorTheEnd) {
  watch(child(SCRIPTED_ENGINE, {.back_off = at_once, .dying = 20ms}));
  const Tracer first(std::stoi(ask("P")));
  if (!first.holds) {
    GTEST_SKIP() << "this system does not allow ptrace";
  }
  ask("X");
  expect_a_working_replacement();
  const Tracer second(std::stoi(ask("P")));
  subject->engine.stop();
  io.run();
  EXPECT_FALSE(no_child_is_left());
}

TEST_F(Supervised, AChildThatExitsIsReplaced) {
  watch(child());
  EXPECT_THAT(ask("X"), HasSubstr("503"));
  expect_a_working_replacement();
  EXPECT_EQ(subject->engine.failure(), "it exited with status 3");
}

TEST_F(Supervised, ARankThatFailsOrHangsEndsItsEngineAndIsNamed) {
  watch(child(FAULTY_RANKS));
  const auto expect_replaced_after = [&](std::string_view prompt, const std::string& cause) {
    EXPECT_EQ(ask(prompt), "503 retryable the engine e failed: " + cause);
    run_until_up();
    ask("a", {.max_tokens = 3});
    EXPECT_EQ(usage.output_tokens, 3);
  };
  expect_replaced_after("T!", "rank 1 on cpu failed: the card fell off the bus");
  expect_replaced_after("H!", "rank 1 on cpu hung: there was no answer for 3 s");
}

TEST_F(Supervised, AProgramThatCannotRunIsRetriedEverLessOften) {
  const Clock::time_point began = Clock::now();
  watch(child("/nonexistent", {.back_off = {.first = 1ms}, .cards = {"cuda:0"}}));
  run_until([this] { return subject->restarts == 9; });
  EXPECT_EQ(subject->engine.failure(), "its program could not be run");
  EXPECT_GE(Clock::now() - began, 511ms);  // 1 + 2 + ... + 256; no slow machine can fail this
}

}  // namespace
}  // namespace headgate::backends
