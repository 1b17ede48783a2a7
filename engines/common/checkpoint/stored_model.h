// What a container's reader makes of its files: every tensor found and checked, and none read yet.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engines/common/checkpoint/checkpoint.h"

namespace headgate::engine {

struct StoredMatrix {
  std::string name;
  std::unique_ptr<WeightSource> source;
};

struct StoredModel {
  ModelSpec spec;
  std::map<TensorId, std::vector<StoredMatrix>> matrices;  // a stack each
  std::map<TensorId, std::function<std::vector<float>()>> vectors;
  std::function<GenerationSettings()> generation;
};

// A folder as transformers saves it: config.json, safetensors and the tokenizer's files.
StoredModel open_folder(const std::filesystem::path& folder);

}  // namespace headgate::engine
