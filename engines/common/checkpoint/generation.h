// The tokenizer, chat template, stop tokens and default sampling of a transformers folder.
#pragma once

#include <filesystem>

#include "engines/common/checkpoint/checkpoint.h"
#include "engines/common/checkpoint/settings.h"

namespace headgate::engine {

// Takes the names of generation_config.json and of GGUF.
protocol::Sampling read_sampling(const Settings& settings);

// `vocabulary` is the rows of the model's embedding.
GenerationSettings read_generation(const std::filesystem::path& folder, const Settings& config,
                                   int vocabulary);

}  // namespace headgate::engine
