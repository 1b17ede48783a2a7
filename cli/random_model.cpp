#include <CLI/CLI.hpp>

#include <memory>

#include "cli/commands.h"
#include "engines/common/checkpoint/random_checkpoint.h"

namespace headgate::cli {

void add_random_model(CLI::App& app) {
  struct Options {
    engine::RandomCheckpoint checkpoint;
    std::filesystem::path folder;
  };
  const auto options = std::make_shared<Options>();
  engine::RandomCheckpoint& checkpoint = options->checkpoint;
  CLI::App* command = app.add_subcommand(
      "random-model", "Write a checkpoint with random weights, for tests and benchmarks");
  command->add_option("config", checkpoint.config, "The model's config.json")->required();
  command->add_option("folder", options->folder, "A new or empty folder")->required();
  command->add_option("--format", checkpoint.format, "All but bf16 have 4 bits")
      ->check(CLI::IsMember(engine::random_formats()))
      ->capture_default_str();
  command->add_option("--seed", checkpoint.seed, "The same seed gives the same weights")
      ->capture_default_str();
  command->add_option("--tokenizer", checkpoint.tokenizer,
                      "A folder to copy the tokenizer and chat template from");
  command->callback(
      [options] { engine::write_random_checkpoint(options->checkpoint, options->folder); });
}

}  // namespace headgate::cli
