// The tokenizer, chat template, stop tokens and default sampling of a transformers folder.
#pragma once

#include <filesystem>

#include "engines/common/checkpoint/checkpoint.h"
#include "engines/common/checkpoint/settings.h"

namespace headgate::engine {

// `vocabulary` is the rows of the model's embedding.
GenerationSettings read_generation(const std::filesystem::path& folder, const Settings& config,
                                   int vocabulary);

}  // namespace headgate::engine
