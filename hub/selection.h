// Which of a repository's files a model needs. The same rule picks what to download and tells
// whether a cached snapshot is whole.
#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "hub/name.h"

namespace headgate::hub {

// Gives the place on disk of one of the repository's files.
using Fetch = std::function<std::filesystem::path(const std::string& file)>;

// Weights come last, so a snapshot that is filled in this order is whole only at the end. For
// GGUF, the first is the one to open. Throws Error if `files` do not hold a whole model.
std::vector<std::string> select_files(const ModelName& name, const std::set<std::string>& files,
                                      const Fetch& fetch);

}  // namespace headgate::hub
