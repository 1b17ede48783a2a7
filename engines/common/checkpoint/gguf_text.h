// The tokenizer, chat template, stop tokens and default sampling in GGUF metadata.
#pragma once

#include "engines/common/checkpoint/checkpoint.h"
#include "engines/common/checkpoint/settings.h"

namespace headgate::engine {

// `vocabulary` is the rows of the model's embedding.
GenerationSettings read_gguf_generation(const Settings& metadata, int vocabulary);

}  // namespace headgate::engine
