#include "bench/suites/run.h"

#include <fmt/chrono.h>

#include <deque>
#include <set>

#include "bench/suites/figures.h"
#include "bench/suites/load.h"
#include "bench/suites/memory.h"
#include "bench/suites/server.h"

namespace headgate::bench {
namespace {

// A request that only counts tokens has failed.
struct CannotCount : std::runtime_error {
  CannotCount(const Server& server, const Sample& sample)
      : runtime_error(fmt::format("{}: a first request failed: {}: {}", server.identity().address,
                                  sample.failure, sample.complaint)),
        cause(sample.failure + ", in counting tokens") {}
  std::string cause;
};

std::int64_t count_tokens(const Server& server, const Session& session) {
  const Sample sample = play(server, {session}, [](const Sample&) {}).front();
  if (!sample.failure.empty()) {
    throw CannotCount(server, sample);
  }
  return sample.prompt_tokens;
}

std::uint64_t fresh_seed() {  // an earlier benchmark's prompts may still be in the cache
  std::random_device entropy;
  return std::uint64_t{entropy()} << 32 | entropy();
}

struct Subject {
  explicit Subject(const Target& target)
      : server(target),
        prompts([this](const Session& one) { return count_tokens(server, one); }, fresh_seed()) {}

  Server server;
  Prompts prompts;
  std::set<std::string> causes_told;
};

struct Job {
  std::string_view suite;
  Case work;
  int warmups;
  int runs;
};

// What one server has made of a job, by Class.
struct Tally {
  MemoryWatch memory;
  std::vector<Row> rows;
  std::vector<std::vector<Round>> rounds;
};

std::string now_in_utc() {
  using namespace std::chrono;
  const auto now = system_clock::now();
  return fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(system_clock::to_time_t(now)),
                     (floor<microseconds>(now) - floor<seconds>(now)).count());
}

class Runner {
 public:
  Runner(const Plan& plan, const Observer& observer)
      : plan_(plan), observer_(observer), memory_(plan.system_root) {
    const std::string started = now_in_utc();
    for (const Target& target : plan.targets) {
      results_.push_back({subjects_.emplace_back(target).server.identity(), started});
    }
  }

  Results run() {
    const std::vector<Job> jobs = plan_jobs();
    for (const Job& job : jobs) {
      all_ += std::ssize(subjects_) * (job.warmups + job.runs) * job.work.requests;
    }
    if (memory_.is_blind()) {
      observer_.notice("this system shows no counters of memory, so swapping would go unseen");
    }
    observer_.so_far(results_);
    for (const Job& job : jobs) {
      run_job(job);
      observer_.so_far(results_);
    }
    return results_;
  }

 private:
  // The least of the servers', so that all get the same loads.
  std::optional<int> context() const {
    std::optional<int> least;
    for (const Result& result : results_) {
      if (const auto own = static_cast<int>(result.server.context); own > 0) {
        least = std::min(own, least.value_or(own));
      } else {
        observer_.notice(
            fmt::format("{} does not tell its context; --context sets it", result.server.address));
      }
    }
    return least;
  }

  std::vector<Job> plan_jobs() const {
    Settings settings = plan_.settings;
    settings.context = settings.context ? settings.context : context();
    std::vector<Job> jobs;
    std::set<std::pair<std::string_view, std::string>> planned;
    for (const Suite* suite : plan_.suites) {
      for (Case& work : suite->cases(settings)) {
        if (settings.context && work.tokens > *settings.context) {
          throw std::runtime_error(fmt::format(
              "{} ({}) needs {} tokens of context, and there are {}; lower --prompt or --output",
              suite->name, work.labels.front(), work.tokens, *settings.context));
        }
        if (planned.emplace(suite->name, work.labels.front()).second) {
          jobs.push_back({suite->name, std::move(work), settings.warmups.value_or(suite->warmups),
                          settings.runs.value_or(suite->runs)});
        }
      }
    }
    return jobs;
  }

  void run_job(const Job& job) {
    Tally blank{memory_};
    for (const std::string& label : job.work.labels) {
      blank.rows.push_back({std::string(job.suite), label + (plan_.targets[0].raw ? ", raw" : "")});
      blank.rounds.emplace_back(job.runs);
    }
    std::vector<Tally> tallies(subjects_.size(), blank);
    for (int round = -job.warmups; round < job.runs; ++round) {
      for (std::size_t turn = 0; turn < subjects_.size(); ++turn) {
        const std::size_t server = (turn + (round + job.warmups)) % subjects_.size();
        try {
          run_round(job, round, subjects_[server], tallies[server]);
        } catch (const CannotCount& error) {
          ++tallies[server].rows.front().requests;
          ++tallies[server].rows.front().failures[error.cause];
        }
      }
    }
    for (std::size_t server = 0; server < subjects_.size(); ++server) {
      auto& [memory, rows, rounds] = tallies[server];
      for (std::size_t kind = 0; kind < rows.size(); ++kind) {
        add_figures(rounds[kind], rows[kind]);
        rows[kind].faults = memory.faults();
        results_[server].rows.push_back(std::move(rows[kind]));
      }
    }
  }

  void run_round(const Job& job, int round, Subject& subject, Tally& tally) {
    const std::string label(job.suite);
    observer_.progress(label, done_, all_);
    const Load load = job.work.load(subject.prompts, round);
    const auto ended = [&](const Sample& sample) {
      Row& row = tally.rows[static_cast<std::size_t>(sample.expected.kind)];
      ++row.requests;
      if (!sample.failure.empty()) {
        ++row.failures[sample.failure + (round < 0 ? ", in a warm-up" : "")];
        if (subject.causes_told.insert(sample.failure).second) {
          observer_.notice(fmt::format("{}: {}: {}", subject.server.identity().address,
                                       sample.failure, sample.complaint));
        }
      }
      observer_.progress(label, ++done_, all_);
    };
    tally.memory.start();
    const Time start = Clock::now();
    std::vector<Sample> samples = play(subject.server, load, ended);
    if (round < 0) {
      return;
    }
    tally.memory.stop(Clock::now() - start);
    // Before any sample is kept: without its count, a sample would flatter the decode rate.
    for (Sample& sample : samples) {
      if (sample.failure.empty()) {
        count_early_tokens(sample, subject.prompts);
      }
    }
    for (Sample& sample : samples) {
      const auto kind = static_cast<std::size_t>(sample.expected.kind);
      tally.rounds[kind][round].push_back(std::move(sample));
    }
  }

  const Plan& plan_;
  const Observer& observer_;
  const MemoryWatch memory_;
  std::deque<Subject> subjects_;
  Results results_;
  std::int64_t done_ = 0;
  std::int64_t all_ = 0;
};

}  // namespace

Results run(const Plan& plan, const Observer& observer) {
  return Runner(plan, observer).run();
}

}  // namespace headgate::bench
