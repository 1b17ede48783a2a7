// headgate pull: downloads a model, and prints where it is.

#include <CLI/CLI.hpp>

#include <iostream>
#include <memory>

#include "cli/commands.h"
#include "hub/hub.h"

namespace headgate::cli {

void add_pull(CLI::App& app) {
  auto model = std::make_shared<std::string>();
  CLI::App* command = app.add_subcommand("pull", "Download or update a model from Hugging Face");
  command->add_option("MODEL", *model, "owner/name[@revision], and :Q4_K_M or the like for a GGUF")
      ->required();
  command->footer(
      "Files go to the Hugging Face cache. HF_HOME, HF_TOKEN, HF_ENDPOINT and HTTPS_PROXY apply.");
  command->callback([model] { std::cout << hub::pull(*model).string() << '\n'; });
}

}  // namespace headgate::cli
