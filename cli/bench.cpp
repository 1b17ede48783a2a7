// headgate bench: times any OpenAI-compatible server, or several side by side.

#include <CLI/CLI.hpp>
#include <fmt/chrono.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <fstream>
#include <memory>
#include <sstream>

#include "bench/suites/comparison.h"
#include "bench/suites/report.h"
#include "bench/suites/run.h"
#include "cli/commands.h"
#include "cli/gateway_client.h"
#include "cli/key_variable.h"

namespace headgate::cli {
namespace {

constexpr const char* guide = R"(Suites:
  prose, code   One stream of natural text: wall and decode rate
  edit          One stream that changes a file, where speculation gains most
  concurrency   A matrix of prompt lengths and numbers of streams
  long          Cold long prompts: first token and prefill
  poisson       Requests that arrive on schedule: percentiles, and the share that is good
  needle        A code hidden at 10%, 50% and 90% of a long prompt
  mixed         Agents with growing histories beside chats: the good share of each
  all           Every suite. With none named: prose, code, concurrency and long

Examples:
  headgate bench
  headgate bench --url http://127.0.0.1:8080 --url http://127.0.0.1:11434 --html report.html
  headgate bench poisson --rate 1,2,4 --json today.json
  headgate bench --from yesterday.json --from today.json --html report.html

It exits with 1 if a request failed, or if this machine swapped or ran short of memory.)";

struct Options {
  bench::Settings settings;
  std::vector<std::string> suites;
  std::vector<std::string> urls;
  std::vector<std::string> names;
  std::vector<std::string> models;
  std::vector<std::string> key_variables;
  std::vector<std::string> engines;
  std::vector<std::string> saved_files;
  std::string json_file;
  std::string html_file;
  std::string system_root = "/";
  bool raw = false;
  int timeout = 600;
};

// One line at the foot of a terminal, and nothing anywhere else.
class ProgressBar {
 public:
  ~ProgressBar() { clear(); }

  void show(const std::string& label, std::int64_t done, std::int64_t all) const {
    constexpr std::int64_t width = 24;
    if (on_terminal_) {
      const auto elapsed = std::chrono::floor<std::chrono::seconds>(Clock::now() - start_);
      fmt::print(stderr, "\r[{:<{}}] {}/{} requests  {:%T}  {}\x1b[K",
                 std::string(width * done / all, '#'), width, done, all, elapsed, label);
    }
  }

  void clear() const { std::fputs(on_terminal_ ? "\r\x1b[K" : "", stderr); }

 private:
  using Clock = std::chrono::steady_clock;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point start_ = Clock::now();
};

bench::Target make_target(const Options& options, std::size_t server) {
  const auto own = [&](std::string_view option, const std::vector<std::string>& values) {
    if (!values.empty() && values.size() != options.urls.size()) {
      throw std::runtime_error(
          fmt::format("give {} once for each --url, with - for a server that needs none", option));
    }
    return values.empty() || values[server] == "-" ? "" : values[server];
  };
  const std::string variable = own("--key-env", options.key_variables);
  return {.url = options.urls[server],
          .name = own("--name", options.names),
          .model = own("--model", options.models),
          .key = variable.empty() ? key_of_own_gateway(options.urls[server])
                                  : key_in_variable(variable),
          .engine = own("--engine", options.engines),
          .raw = options.raw,
          .patience = std::chrono::seconds(options.timeout)};
}

bench::Plan make_plan(Options options) {
  bench::Plan plan{.settings = options.settings, .system_root = options.system_root};
  if (std::ranges::any_of(plan.settings.rates, [](double rate) { return std::isnan(rate); })) {
    throw std::runtime_error("--rate takes numbers");
  }
  if (options.urls.empty()) {
    options.urls = {"http://127.0.0.1:8080"};
  }
  for (std::size_t server = 0; server < options.urls.size(); ++server) {
    plan.targets.push_back(make_target(options, server));
  }
  for (const bench::Suite& suite : bench::suites()) {
    const auto names_it = [&](const std::string& name) {
      return name == suite.name || name == "all";
    };
    if (options.suites.empty() ? suite.by_default : std::ranges::any_of(options.suites, names_it)) {
      plan.suites.push_back(&suite);
    }
  }
  return plan;
}

bench::Results read_results(const std::string& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  try {
    bench::Results results = bench::from_json(text.view());
    bench::arrange(results);  // which refuses what it cannot show
    return results;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("cannot read {}: {}", file, error.what()));
  }
}

void write_file(const std::string& file, const std::string& text) {
  if (!file.empty() && !(std::ofstream(file) << text << std::flush)) {
    throw std::runtime_error(fmt::format("cannot write {}: {}", file, std::strerror(errno)));
  }
}

void run(const Options& options) {
  bench::Results saved;
  for (const std::string& file : options.saved_files) {
    std::ranges::move(read_results(file), std::back_inserter(saved));
  }
  // Files are written after each load, so a run that is interrupted keeps what it has.
  const auto write = [&](const bench::Results& measured) {
    bench::Results all = saved;
    all.insert(all.end(), measured.begin(), measured.end());
    write_file(options.json_file, bench::to_json(all));
    write_file(options.html_file, bench::to_html(all));
    return all;
  };
  bench::Results measured;
  if (saved.empty() || !options.urls.empty() || !options.suites.empty()) {
    const ProgressBar bar;
    const auto notice = [&](const std::string& text) {
      bar.clear();
      fmt::print(stderr, "headgate: {}\n", text);
    };
    measured =
        bench::run(make_plan(options), {std::bind_front(&ProgressBar::show, &bar), notice, write});
  }
  fmt::print("{}", bench::to_table(write(measured)));
  if (!bench::verdicts(measured).empty()) {
    throw std::runtime_error("the run has faults, which are named above");
  }
}

void add_server_options(CLI::App& command, Options& options) {
  const auto add = [&](const char* name, std::vector<std::string>& values, const char* help) {
    command.add_option(name, values, help)->allow_extra_args(false)->group("Servers");
  };
  add("--url", options.urls, "A server (http://127.0.0.1:8080); repeat it to compare several");
  add("--name", options.names, "For each --url, its name in reports");
  add("--model", options.models, "For each --url, the model; by default its first");
  add("--key-env", options.key_variables, "For each --url, the variable that holds its key");
  add("--engine", options.engines, "For each --url, the Headgate engine to use");
}

void add_load_options(CLI::App& command, Options& options) {
  const auto add = [&](const char* name, auto& value, const char* help, auto least, auto most) {
    return command.add_option(name, value, help)
        ->check(CLI::Range(least, most).description(""))
        ->allow_extra_args(false)
        ->group("Load (each suite has its own defaults)");
  };
  bench::Settings& settings = options.settings;
  add("--prompt", settings.prompts, "Prompt lengths in tokens", 64, 4'000'000)->delimiter(',');
  add("--output", settings.output, "Tokens in each answer", 1, 1'000'000);
  add("--concurrency", settings.concurrency, "Streams at once", 1, 1000)->delimiter(',');
  add("--rate", settings.rates, "Arrivals a second", 0.001, 10'000.0)->delimiter(',');
  add("--requests", settings.requests, "Requests in a run; in mixed, chats", 1, 100'000);
  add("--agents", settings.agents, "Agents in mixed", 1, 1000);
  add("--warmups", settings.warmups, "Runs that are not counted", 0, 1000);
  add("--runs", settings.runs, "Runs that are counted", 1, 1000);
  add("--context", settings.context, "The context, in place of the servers' word", 256, 1 << 30);
  add("--timeout", options.timeout, "Seconds of silence that fail a request (600)", 1, 86'400);
  command.add_flag("--raw", options.raw, "Use /v1/completions, without the chat template");
}

}  // namespace

void add_bench(CLI::App& app) {
  auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand("bench", "Time any OpenAI-compatible server");
  command->footer(guide);
  std::vector<std::string> names{"all"};
  for (const bench::Suite& suite : bench::suites()) {
    names.emplace_back(suite.name);
  }
  command->add_option("suite", options->suites, "What to measure; see below")
      ->check(CLI::IsMember(names).description(""));
  add_server_options(*command, *options);
  add_load_options(*command, *options);
  command->add_option("--json", options->json_file, "Save the results in this file");
  command->add_option("--html", options->html_file, "Write a report with plots to this file");
  command->add_option("--from", options->saved_files, "Show saved results; repeat it to compare")
      ->allow_extra_args(false)
      ->check(CLI::ExistingFile);
  // For a container that has the host's /proc and /sys mounted elsewhere.
  command->add_option("--system-root", options->system_root, "The folder that holds proc and sys")
      ->check(CLI::ExistingDirectory);
  command->callback([options] { run(*options); });
}

}  // namespace headgate::cli
