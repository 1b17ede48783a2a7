// The GGUF container, versions 2 and 3: typed metadata, a list of tensors, then their bytes. A
// split model is several such files, NAME-00001-of-0000N.gguf, of which the first has the metadata.
#pragma once

#include <filesystem>
#include <vector>

#include "engines/common/checkpoint/settings.h"
#include "engines/common/checkpoint/tensor.h"

namespace headgate::engine {

struct GgufContents {
  Settings metadata;
  TensorIndex tensors;
};

// `path` may be any part of a split model.
GgufContents read_gguf(const std::filesystem::path& path);

// The first file of each model in a folder or one level below it. Vision projectors do not count.
std::vector<std::filesystem::path> find_gguf_models(const std::filesystem::path& folder);

}  // namespace headgate::engine
