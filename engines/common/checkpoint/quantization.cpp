#include "engines/common/checkpoint/quantization.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "engines/common/checkpoint/config.h"
#include "engines/common/checkpoint/file.h"

namespace headgate::engine {
namespace {

using Key = Settings::Key;
using Packing = Quantization::Packing;

constexpr std::size_t max_schemes = 64;
constexpr int max_group = 1 << 18;

constexpr Scheme nvfp4 = {.floating = true, .bits = 4, .columns = 16};
constexpr Scheme fp8_by_row = {.floating = true, .bits = 8};
constexpr Scheme fp8_by_tensor = {.floating = true, .bits = 8, .rows = Scheme::all};
constexpr Scheme fp8_by_block = {.floating = true, .bits = 8, .rows = 128, .columns = 128};

int checked_group(const Settings& settings, Key key, std::int64_t columns) {
  if (columns == -1) {
    return Scheme::all;
  }
  if (columns != 16 && (columns <= 0 || columns % 32 != 0)) {
    settings.reject(key, "a group must be 16 columns, a multiple of 32 or a whole row");
  }
  return static_cast<int>(columns);
}

void read_block(const Settings& settings, Key key, Scheme& scheme) {
  const auto block = settings.integers(key, 1, max_group);
  if (block.size() != 2) {
    settings.reject(key, "rows and columns are needed");
  }
  scheme.rows = static_cast<int>(block[0]);
  scheme.columns = checked_group(settings, key, block[1]);
}

// GPTQ, AWQ and AutoRound

// What `settings` leaves out stays as in `scheme`.
Scheme read_integers(const Settings& settings, Packing packing, Scheme scheme) {
  const Key bits = settings.either({"bits", "w_bit"});
  if (packing == Packing::awq) {
    settings.allow_only(bits, {"4"});
  }
  settings.allow_only(bits, {"4", "8"});
  scheme.bits = static_cast<int>(settings.integer(bits, 4, 8, scheme.bits));
  if (const Key group = settings.either({"group_size", "q_group_size"}); settings.has(group)) {
    scheme.columns = checked_group(settings, group, settings.integer(group, -1, max_group));
  }
  scheme.symmetric = settings.flag("sym", scheme.symmetric);
  settings.allow_only("data_type", {R"("int")", R"("int_sym")", R"("int_asym")"});
  settings.allow_only("pack_dtype", {R"("int32")"});
  for (const Key key :
       {"adapter", "rotation", "rotation_config", "hadamard_config", "super_bits"}) {
    settings.allow_only(key, {});
  }
  return scheme;
}

void read_integer_schemes(const Settings& settings, Quantization& out) {
  const Scheme usual = read_integers(settings, out.packing, {.symmetric = false});
  out.schemes.insert(usual);
  for (const Key list : {"dynamic", "extra_config"}) {
    const Settings overrides = settings.child(list);
    for (const Key pattern : overrides.keys()) {
      if (pattern.starts_with("-:")) {
        continue;
      }
      const Settings changes = overrides.child(pattern);
      if (changes.integer("bits", 1, 32, usual.bits) < 16) {
        out.schemes.insert(read_integers(changes, out.packing, usual));
      }
    }
  }
}

void read_gptq(const Settings& settings, Quantization& out) {
  const Key format = settings.either({"checkpoint_format", "format"});
  settings.allow_only(format, {R"("gptq")", R"("gptq_v2")"});
  settings.allow_only("is_marlin_format", {"false"});
  out.packing = Packing::gptq;
  out.zeros_less_one = settings.text(format, "gptq") == "gptq";
  read_integer_schemes(settings, out);
}

void read_awq(const Settings& settings, Quantization& out) {
  for (const Key key : {"version", "format", "checkpoint_format"}) {
    settings.allow_only(key, {R"("gemm")", R"("GEMM")"});
  }
  if (settings.text("backend", "") == "llm-awq") {
    settings.reject("backend", "only AutoAWQ's packing is supported");
  }
  out.packing = Packing::awq;
  read_integer_schemes(settings, out);
}

void read_auto_round(const Settings& settings, Quantization& out) {
  const Key key = settings.either({"packing_format", "backend"});
  settings.allow_only(key, {R"("auto_round")", R"("auto_round:gptqmodel")",
                            R"("auto_round:auto_gptq")", R"("auto_round:auto_awq")"});
  const std::string_view format = settings.text(key);
  out.packing = format == "auto_round:auto_awq" ? Packing::awq : Packing::gptq;
  out.zeros_less_one = format == "auto_round:auto_gptq";
  read_integer_schemes(settings, out);
}

// compressed-tensors

void allow_known_format(const Settings& settings) {
  settings.allow_only(
      "format",
      {R"("pack-quantized")", R"("int-quantized")", R"("float-quantized")", R"("naive-quantized")",
       R"("nvfp4-pack-quantized")", R"("mixed-precision")", R"("dense")"});
}

Scheme read_weights(const Settings& weights) {
  weights.allow_only("type", {R"("int")", R"("float")"});
  weights.allow_only("num_bits", {"4", "8"});
  weights.allow_only("dynamic", {"false"});
  weights.allow_only("sub_block_structure", {});
  Scheme scheme{.floating = weights.text("type", "int") == "float",
                .bits = static_cast<int>(weights.integer("num_bits", 4, 8, 8)),
                .symmetric = weights.flag("symmetric", true)};
  if (scheme.floating) {
    weights.allow_only("symmetric", {"true"});
  }
  const std::string_view strategy =
      weights.text("strategy", weights.has("group_size") ? "group" : "tensor");
  if (strategy == "group" || strategy == "tensor_group") {
    scheme.columns =
        checked_group(weights, "group_size", weights.integer("group_size", -1, max_group));
  } else if (strategy == "block") {
    read_block(weights, "block_structure", scheme);
  } else if (strategy == "tensor") {
    scheme.rows = Scheme::all;
  } else if (strategy != "channel") {
    weights.reject("strategy", "that is not supported");
  }
  if (scheme.floating && scheme.bits == 4 && scheme != nvfp4) {
    weights.reject("group_size", "the only 4-bit floats supported are NVFP4, in groups of 16");
  }
  return scheme;
}

void read_compressed_tensors(const Settings& settings, Quantization& out) {
  allow_known_format(settings);
  settings.child("transform_config").allow_only("config_groups", {});
  settings.child("sparsity_config").allow_only("format", {R"("dense")"});
  settings.allow_only("moe_sparsity_config", {});
  const Settings groups = settings.child("config_groups");
  for (const Key name : groups.keys()) {
    const Settings group = groups.child(name);
    allow_known_format(group);
    if (group.has("weights")) {
      out.schemes.insert(read_weights(group.child("weights")));
    }
  }
}

// FP8 and ModelOpt

void read_fp8(const Settings& settings, Quantization& out) {
  settings.allow_only("fmt", {R"("e4m3")"});
  Scheme scheme = fp8_by_tensor;
  if (settings.has("weight_block_size")) {
    read_block(settings, "weight_block_size", scheme);
  }
  out.schemes.insert(scheme);
}

Scheme read_algorithm(const Settings& settings) {
  static const std::map<std::string_view, Scheme> algorithms = {
      {"NVFP4", nvfp4},
      {"W4A16_NVFP4", nvfp4},
      {"FP8", fp8_by_tensor},
      {"FP8_PER_CHANNEL_PER_TOKEN", fp8_by_row},
      {"FP8_PB_WO", fp8_by_block},
  };
  const auto algorithm = algorithms.find(settings.text("quant_algo"));
  if (algorithm == algorithms.end()) {
    settings.reject("quant_algo", "only ModelOpt's NVFP4 and FP8 are supported");
  }
  return algorithm->second;
}

void read_modelopt(const Settings& whole, Quantization& out) {
  const Settings settings = whole.has("quantization") ? whole.child("quantization") : whole;
  const std::string_view algorithm = settings.text("quant_algo", "");
  if (algorithm == "MIXED_PRECISION") {
    const Settings layers = settings.child("quantized_layers");
    for (const Key layer : layers.keys()) {
      out.schemes.insert(read_algorithm(layers.child(layer)));
    }
  } else if (!algorithm.empty()) {
    out.schemes.insert(read_algorithm(settings));
  }
}

struct Method {
  std::string_view name;
  void (*read)(const Settings&, Quantization&);
};

constexpr auto methods = std::to_array<Method>({
    {"gptq", read_gptq},
    {"awq", read_awq},
    {"auto-round", read_auto_round},
    {"compressed-tensors", read_compressed_tensors},
    {"fp8", read_fp8},
    {"modelopt", read_modelopt},
});

Quantization read_method(const Settings& settings, std::optional<std::string_view> implied = {}) {
  const auto* method =
      std::ranges::find(methods, settings.text("quant_method", implied), &Method::name);
  if (method == methods.end()) {
    settings.reject("quant_method",
                    "the supported methods are " + list_names(methods, &Method::name));
  }
  Quantization quantization;
  method->read(settings, quantization);
  if (quantization.schemes.size() > max_schemes) {
    settings.reject("quant_method", fmt::format("it may have at most {} schemes", max_schemes));
  }
  return quantization;
}

}  // namespace

Quantization read_quantization(const std::filesystem::path& folder, const Settings& config) {
  config.allow_only("quantization", {});  // MLX
  if (const auto path = folder / "hf_quant_config.json"; std::filesystem::exists(path)) {
    return read_method(Settings::read(path), "modelopt");
  }
  for (const Settings& holder : {config, text_config(config)}) {
    if (const Key key = holder.either({"quantization_config", "compression_config"});
        holder.has(key)) {
      return read_method(holder.child(key));
    }
  }
  if (const auto path = folder / "quantize_config.json"; std::filesystem::exists(path)) {
    return read_method(Settings::read(path), "gptq");
  }
  return {};
}

}  // namespace headgate::engine
