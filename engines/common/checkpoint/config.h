// From a checkpoint's settings to a ModelSpec. A setting that changes the arithmetic is honoured or
// refused by name.
#pragma once

#include "engines/common/checkpoint/architecture.h"
#include "engines/common/checkpoint/settings.h"
#include "engines/common/model/spec.h"

namespace headgate::engine {

inline constexpr int max_context = 1 << 24;  // positions up to here are exact as floats
inline constexpr int max_vocabulary = 1 << 22;
inline constexpr int max_layers = 1024;

struct Config {
  Architecture architecture;
  ModelSpec spec;
  int drafting_layers = 0;  // GGUF: further blocks, which predict further tokens
};

// That of a model's MTP head. Refuses an architecture that is not known to have one.
Config mtp_config(const Config& target);

// config.json, in the notation of transformers 4 or 5.
Config read_config(const Settings& config);

// All that its text part says about the layers in config.spec, but what each attention layer sees.
void read_layer_settings(const Settings& text, Config& config);

// Whether each of `count` layers has the type `special`, and not full attention; no other type is
// allowed. Empty if the settings list no types.
std::vector<bool> read_layer_types(const Settings& text, int count,
                                   std::optional<std::string_view> special);

// The part of config.json that describes the language model.
Settings text_config(const Settings& config);

// GGUF metadata. What only the presence of a tensor can tell is left to the caller.
Config read_gguf_config(const Settings& metadata);

}  // namespace headgate::engine
