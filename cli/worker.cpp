// The engine process that `serve` starts. Users do not call it.

#include "engines/protocol/worker.h"

#include <CLI/CLI.hpp>

#include "cli/commands.h"
#include "cli/plan.h"
#include "engines/common/runtime/start.h"

namespace headgate::cli {
namespace {

struct WorkerOptions {
  std::filesystem::path socket;
  std::string type;
  std::string quantize;
  engine::EngineOptions engine;
};

void work(const engine::Policy& policy, WorkerOptions options) {
  options.engine.quantize = engine::quantize_named(options.quantize);
  // A gateway keeps all its engines' sockets in one private folder.
  options.engine.core_board = options.socket.parent_path() / "cores";
  protocol::serve_engine(options.socket,
                         [&] { return engine::start_engine(policy, options.engine); });
}

}  // namespace

void add_worker(CLI::App& app) {
  auto options = std::make_shared<WorkerOptions>();
  std::map<std::string, const engine::Policy*> policies;
  for (const auto type : {config::EngineType::fast_single, config::EngineType::tp_general}) {
    policies.emplace(policy_of(type).name(), &policy_of(type));
  }
  CLI::App* command = app.add_subcommand("worker")->group("");
  command->add_option("--socket", options->socket)->required();
  command->add_option("--type", options->type)->required()->check(CLI::IsMember(policies));
  command->add_option("--checkpoint", options->engine.checkpoint)->required();
  command->add_option("--device", options->engine.device);
  command->add_option("--cpu-engines", options->engine.cpu_engines);
  command->add_option("--context", options->engine.context);
  command->add_option("--max-concurrency", options->engine.max_concurrency);
  command->add_option("--quantize", options->quantize);
  command->callback([=] { work(*policies.at(options->type), *options); });
}

}  // namespace headgate::cli
