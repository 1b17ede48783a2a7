#include "hub/selection.h"

#include <boost/json/parse.hpp>
#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <map>

#include "hub/cache.h"
#include "hub/hub.h"

namespace headgate::hub {
namespace {

using Files = std::set<std::string>;

// All that engines/common/checkpoint looks for beside the weights. It refuses a drafter that has a
// mask_embedding.pt, and so must find that too.
constexpr std::array settings_files{"generation_config.json",  "tokenizer_config.json",
                                    "special_tokens_map.json", "chat_template.jinja",
                                    "chat_template.json",      "hf_quant_config.json",
                                    "quantize_config.json",    "mask_embedding.pt",
                                    "tokenizer.json",          "config.json"};
const std::string single_file = "model.safetensors";
const std::string index_file = "model.safetensors.index.json";
constexpr std::string_view gguf = ".gguf";

void require(const ModelName& name, const Files& files, const std::string& file) {
  if (!files.contains(file)) {
    throw Error(fmt::format("{} has no {}, which the model needs", name.repository, excerpt(file)));
  }
}

// The GGUF models, each by its path without the extension, with the number of its parts if it is
// split, as in model-Q8_0-00001-of-00002.gguf, and otherwise 0.
std::map<std::string, int> gguf_models(const Files& files) {
  constexpr std::string_view shape = "-00000-of-00000";
  const auto fits = [](unsigned char c, unsigned char model) {
    return model == '0' ? std::isdigit(c) != 0 : c == model;
  };
  std::map<std::string, int> models;
  for (const std::string& file : files) {
    if (!file.ends_with(gguf) || file.find("mmproj") != file.npos) {
      continue;
    }
    const std::string stem = file.substr(0, file.size() - gguf.size());
    const std::size_t cut = stem.size() - std::min(stem.size(), shape.size());
    if (std::ranges::equal(stem.substr(cut), shape, fits)) {
      models[stem.substr(0, cut)] = std::stoi(stem.substr(stem.size() - 5));
    } else {
      models[stem] = 0;
    }
  }
  return models;
}

// The name's last word. A "UD-" before it marks a different mix of types, so it is part of the tag.
std::string quantisation_of(const std::string& model) {
  const std::size_t start = model.find_last_of("-./") + 1;
  return model.substr(model.substr(0, start).ends_with("-UD-") ? start - 3 : start);
}

std::string offer(const ModelName& name, const std::map<std::string, int>& models) {
  Files tags;
  for (const auto& [model, parts] : models) {
    tags.insert(quantisation_of(model));
  }
  return fmt::format("ask for {}:TAG, with one of {}", name.repository, fmt::join(tags, ", "));
}

std::vector<std::string> select_gguf(const ModelName& name, const Files& files) {
  const auto models = gguf_models(files);
  std::vector<std::string> matches;
  for (const auto& [model, parts] : models) {
    if (strcasecmp(quantisation_of(model).c_str(), name.quantisation.c_str()) == 0 ||
        name.quantisation == model || name.quantisation == model + ".gguf") {
      matches.push_back(model);
    }
  }
  if (matches.empty()) {
    throw Error(fmt::format("{} has no {} GGUF; {}", name.repository, name.quantisation,
                            models.empty() ? "it has no GGUF files at all" : offer(name, models)));
  }
  if (matches.size() > 1) {
    throw Error(fmt::format("{0} has several {1} files; ask for {0}:NAME, with one of {2}",
                            name.repository, name.quantisation, fmt::join(matches, ", ")));
  }
  const int parts = models.at(matches[0]);
  std::vector<std::string> selected;
  for (int part = 1; part <= std::max(parts, 1); ++part) {
    const std::string numbers = parts > 0 ? fmt::format("-{:05}-of-{:05}", part, parts) : "";
    require(name, files, selected.emplace_back(fmt::format("{}{}{}", matches[0], numbers, gguf)));
  }
  return selected;
}

// A block drafter has no tokenizer: it uses its target's.
bool is_drafter(const std::filesystem::path& config) {
  return read_file(config).find(R"("dflash_config")") != std::string::npos;
}

// None if the index is not valid.
Files read_shards(const std::filesystem::path& index) {
  Files shards;
  try {
    const auto parsed = boost::json::parse(read_file(index));
    for (const auto& tensor : parsed.at("weight_map").as_object()) {
      shards.emplace(tensor.value().as_string());
    }
  } catch (const std::exception&) {
    shards.clear();
  }
  return shards;
}

std::vector<std::string> select_weights(const ModelName& name, const Files& files,
                                        const Fetch& fetch) {
  Files shards = files.contains(index_file) ? read_shards(fetch(index_file)) : Files();
  std::vector<std::string> selected{index_file};
  if (files.contains(single_file)) {
    // An index that names it may add a file, as for an MTP head. Any other index is left over.
    if (shards.erase(single_file) == 0) {
      return {single_file};
    }
    std::ranges::set_intersection(shards, files, std::back_inserter(selected));
    selected.push_back(single_file);
    return selected;
  }
  if (shards.empty()) {
    throw Error(fmt::format("{} of {} has no valid weight_map", index_file, name.repository));
  }
  for (const std::string& shard : shards) {
    require(name, files, selected.emplace_back(shard));
  }
  return selected;
}

}  // namespace

std::vector<std::string> select_files(const ModelName& name, const Files& files,
                                      const Fetch& fetch) {
  if (!name.quantisation.empty()) {
    return select_gguf(name, files);
  }
  if (!files.contains(single_file) && !files.contains(index_file)) {
    const auto models = gguf_models(files);
    throw Error(fmt::format("{} has no safetensors weights; {}", name.repository,
                            models.empty() ? "look for a copy that has" : offer(name, models)));
  }
  require(name, files, "config.json");
  if (!files.contains("tokenizer.json") && !is_drafter(fetch("config.json"))) {
    require(name, files, "tokenizer.json");
  }
  std::vector<std::string> selected;
  std::ranges::copy_if(settings_files, std::back_inserter(selected),
                       [&](const char* file) { return files.contains(file); });
  std::ranges::move(select_weights(name, files, fetch), std::back_inserter(selected));
  return selected;
}

}  // namespace headgate::hub
