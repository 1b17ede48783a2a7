// headgate bench: times any OpenAI-compatible server, or several side by side.

#include <CLI/CLI.hpp>
#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <memory>

#include "bench/report.h"
#include "cli/commands.h"

namespace headgate::cli {
namespace {

struct Options {
  bench::Plan plan;
  std::vector<std::string> urls{"http://127.0.0.1:8080"};
  std::vector<std::string> models;
  std::vector<std::string> key_variables;
  std::vector<std::string> engines;
  std::string json_file;
};

// The value of a per-server option for one server; empty if there is none.
std::string value_for(const Options& options, std::size_t server, std::string_view option,
                      const std::vector<std::string>& values) {
  if (!values.empty() && values.size() != options.urls.size()) {
    throw std::runtime_error(
        fmt::format("give {} once for each --url, with - for a server that needs none", option));
  }
  return values.empty() || values[server] == "-" ? "" : values[server];
}

bench::Target make_target(const Options& options, std::size_t server) {
  bench::Target target{options.urls[server], value_for(options, server, "--model", options.models)};
  if (const auto name = value_for(options, server, "--key-env", options.key_variables);
      !name.empty()) {
    const char* key = std::getenv(name.c_str());
    if (key == nullptr) {
      throw std::runtime_error("--key-env takes the name of an environment variable that is set");
    }
    target.headers.push_back({"Authorization", std::string("Bearer ") + key});
  }
  if (const auto engine = value_for(options, server, "--engine", options.engines);
      !engine.empty()) {
    target.headers.push_back({"x-headgate-engine", engine});
  }
  return target;
}

void run(Options options) {
  for (std::size_t server = 0; server < options.urls.size(); ++server) {
    options.plan.targets.push_back(make_target(options, server));
  }
  const bench::Results results = bench::measure_rates(options.plan, [](int done, int all) {
    if (isatty(STDERR_FILENO) != 0) {
      fmt::print(stderr, "\rround {} of {}{}", done, all, done == all ? "\n" : "");
    }
  });
  fmt::print("{}", bench::to_table(results));
  if (!options.json_file.empty() &&
      !(std::ofstream(options.json_file) << bench::to_json(results) << std::flush)) {
    throw std::runtime_error(fmt::format("cannot write {}", options.json_file));
  }
}

}  // namespace

void add_bench(CLI::App& app) {
  auto options = std::make_shared<Options>();
  bench::Plan& plan = options->plan;
  CLI::App* command = app.add_subcommand("bench", "Time any OpenAI-compatible server");
  command->add_option("--url", options->urls, "A server; repeat to compare several")
      ->capture_default_str();
  command->add_option("--model", options->models, "For each --url; by default its first model");
  command->add_option("--key-env", options->key_variables,
                      "For each --url, the environment variable that holds its key");
  command->add_option("--engine", options->engines, "For each --url, the Headgate engine to use");
  const auto add_count = [&](const char* name, auto& value, const char* help, int least, int most) {
    return command->add_option(name, value, help)
        ->check(CLI::Range(least, most))
        ->capture_default_str();
  };
  add_count("--prompt", plan.prompt_tokens, "Prompt lengths in tokens", 8, 4'000'000)
      ->delimiter(',');
  add_count("--output", plan.output_tokens, "Tokens in each answer", 1, 1'000'000);
  add_count("--concurrency", plan.concurrency, "Streams at once", 1, 1000)->delimiter(',');
  add_count("--warmups", plan.warmups, "Rounds that are not counted", 0, 1000);
  add_count("--runs", plan.runs, "Rounds that are counted", 1, 1000);
  command->add_option("--json", options->json_file, "Also write the results to this file");
  command->callback([options] { run(*options); });
}

}  // namespace headgate::cli
