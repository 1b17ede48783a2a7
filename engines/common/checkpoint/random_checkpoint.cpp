#include "engines/common/checkpoint/random_checkpoint.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <list>

#include "engines/common/arithmetic.h"
#include "engines/common/checkpoint/config.h"
#include "engines/common/checkpoint/generation.h"
#include "engines/common/checkpoint/packed.h"
#include "engines/common/checkpoint/random_tokenizer.h"
#include "engines/common/model/random.h"
#include "engines/common/weights/numbers.h"

namespace headgate::engine {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;
using Packing = Quantization::Packing;
using Bytes = std::span<const std::uint8_t>;

struct Format {
  std::string_view name;
  std::optional<Packing> packing;  // of symmetric 4-bit codes
  std::string_view settings;       // with the group size and the modules that are left as they are
};

constexpr auto formats = std::to_array<Format>({
    {"bf16"},
    {"w4a16", Packing::rows,
     R"({{"quant_method": "compressed-tensors", "format": "pack-quantized",
          "quantization_status": "compressed", "ignore": {1}, "config_groups": {{"group_0": {{
            "targets": ["Linear"], "weights": {{"type": "int", "num_bits": 4, "symmetric": true,
                                                "strategy": "group", "group_size": {0}}}}}}}}})"},
    {"gptq", Packing::gptq,
     R"({{"quant_method": "gptq", "checkpoint_format": "gptq", "bits": 4, "group_size": {0},
          "sym": true, "desc_act": false, "lm_head": true, "modules_to_not_convert": {1}}})"},
    {"awq", Packing::awq,
     R"({{"quant_method": "awq", "version": "gemm", "bits": 4, "group_size": {0},
          "zero_point": true, "modules_to_not_convert": {1}}})"},
});

constexpr std::array tokenizer_files = {"tokenizer.json",          "tokenizer_config.json",
                                        "special_tokens_map.json", "chat_template.jinja",
                                        "chat_template.json",      "generation_config.json"};

class Output {
 public:
  explicit Output(const fs::path& path) : path_(path), stream_(path, std::ios::binary) {}

  void write(std::uint64_t offset, Bytes bytes) {
    stream_.seekp(static_cast<std::streamoff>(offset));
    stream_.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    if (!stream_.flush()) {
      refuse("cannot write {}: {}", path_.string(), std::generic_category().message(errno));
    }
  }

 private:
  fs::path path_;
  std::ofstream stream_;
};

void write_text(const fs::path& path, std::string text) {
  Output(path).write(0, bytes_of(text));
}

std::vector<std::uint8_t> pack_nibbles(const std::vector<std::uint8_t>& codes) {
  std::vector<std::uint8_t> packed(codes.size() / 2);
  const std::uint8_t* __restrict in = codes.data();
  std::uint8_t* __restrict out = packed.data();
  for (std::size_t i = 0, count = packed.size(); i < count; ++i) {
    out[i] = in[2 * i] | (in[2 * i + 1] << 4);
  }
  return packed;
}

// Lays out the whole file first, since the header comes before the weights, and then fills it.
class WeightsWriter {
 public:
  WeightsWriter(const Config& config, const Format& format, std::uint64_t seed)
      : config_(config), format_(format), group_(choose_group(config.spec)), seed_(seed) {
    header_["__metadata__"].emplace_object()["format"] = "pt";
  }

  void plan(const ModelSpec& spec, std::string_view prefix) {
    const std::uint64_t seed = spec.purpose == Purpose::target ? seed_ : ~seed_;
    const RandomWeights& plain = weights_.emplace_back(spec, bf16_layout, seed);
    const RandomWeights& packed = weights_.emplace_back(
        spec, Layout{Codes::integer, 4, group_, Scales::f16, Offsets::fixed, 8}, seed);
    for (const TensorSpec& tensor : tensors_of(spec)) {
      const std::string name = transformers_name(spec, tensor.id, prefix);
      if (!tensor.is_matrix()) {
        plan_vector(plain, tensor, name);
        continue;
      }
      for (int index = 0; index < tensor.stack; ++index) {
        const std::string module = fmt::format(fmt::runtime(name), index);
        if (spec.purpose == Purpose::target && packs(tensor)) {
          plan_packed(packed, tensor, module, index);
        } else {
          skipped_.emplace_back(module);
          plan_rows(plain, tensor, index,
                    place(module + ".weight", bf16, {tensor.rows, tensor.columns}), 0);
        }
      }
    }
  }

  json::value quantization_config() const {
    return json::parse(
        fmt::format(fmt::runtime(format_.settings), group_, json::serialize(skipped_)));
  }

  void write(const fs::path& path) {
    std::string header = json::serialize(header_);
    header.resize(round_up(header.size(), 8), ' ');
    std::array<std::uint64_t, 1> length = {header.size()};
    Output file(path);
    file.write(0, bytes_of(length));
    file.write(sizeof(length), bytes_of(header));
    for (const auto& fill : fillers_) {
      fill([&](std::uint64_t offset, Bytes bytes) {
        file.write(sizeof(length) + header.size() + offset, bytes);
      });
    }
  }

 private:
  using Put = std::function<void(std::uint64_t offset, Bytes bytes)>;

  static int choose_group(const ModelSpec& spec) {
    const bool wide = std::ranges::all_of(tensors_of(spec), [](const TensorSpec& tensor) {
      return !tensor.is_matrix() || tensor.columns % 128 == 0;
    });
    return wide ? 128 : 32;
  }

  // Returns its offset.
  std::uint64_t place(const std::string& name, ElementType type, const Shape& shape) {
    const std::uint64_t start = end_;
    end_ += Tensor{.type = type, .shape = shape}.bytes();
    header_[name] = json::object{{"dtype", type.name},
                                 {"shape", json::array(shape.begin(), shape.end())},
                                 {"data_offsets", json::array{start, end_}}};
    return start;
  }

  template <class Make>
  void plan_small(const std::string& name, ElementType type, const Shape& shape, Make make) {
    fillers_.emplace_back([offset = place(name, type, shape), make](const Put& put) {
      auto values = make();
      put(offset, bytes_of(values));
    });
  }

  void plan_vector(const RandomWeights& weights, const TensorSpec& tensor,
                   const std::string& name) {
    const Transform transform = transformers_transform(config_.architecture, tensor.id.role);
    const Shape shape =
        tensor.rows == 1 ? Shape{tensor.columns} : Shape{tensor.rows, 1, tensor.columns};
    plan_small(name, bf16, shape, [&weights, tensor, transform] {
      std::vector<std::uint16_t> stored;
      for (float value : weights.vector(tensor)) {
        if (transform != Transform::none) {
          value = transform == Transform::add_one ? value - 1 : std::log(-value);
        }
        stored.push_back(to_bf16(value));
      }
      return stored;
    });
  }

  bool packs(const TensorSpec& tensor) const {
    const Role role = tensor.id.role;
    return format_.packing && role != Role::embedding && !keeps_precision(role) &&
           tensor.columns % group_ == 0 && tensor.rows % 8 == 0;
  }

  void plan_packed(const RandomWeights& weights, const TensorSpec& tensor,
                   const std::string& module, int index) {
    const auto [id, rows, columns, stack] = tensor;
    const bool transposed = format_.packing != Packing::rows;
    const int groups = columns / group_;
    const std::uint64_t codes = place(module + (transposed ? ".qweight" : ".weight_packed"), i32,
                                      word_shape(*format_.packing, rows, columns, 4));
    const std::uint64_t scales = transposed ? place(module + ".scales", f16, {groups, rows})
                                            : place(module + ".weight_scale", f16, {rows, groups});
    // Codes and scales are all drawn alike, so the transposed formats need no transposing.
    plan_rows(weights, tensor, index, codes, scales);
    if (transposed) {
      plan_transposed_parts(module, rows, columns);
    } else {
      plan_small(module + ".weight_shape", {"I64", 1, 8}, {2},
                 [tensor] { return std::array<std::int64_t, 2>{tensor.rows, tensor.columns}; });
    }
  }

  void plan_transposed_parts(const std::string& module, int rows, int columns) {
    const bool gptq = format_.packing == Packing::gptq;
    const int group = group_;
    plan_small(module + ".qzeros", i32, {columns / group, rows / 8}, [=] {
      return std::vector<std::uint32_t>(columns / group * (rows / 8),
                                        gptq ? 0x77777777 : 0x88888888);
    });
    if (gptq) {
      plan_small(module + ".g_idx", i32, {columns}, [=] {
        std::vector<std::int32_t> groups(columns);
        std::ranges::generate(groups, [&, column = 0]() mutable { return column++ / group; });
        return groups;
      });
    }
  }

  void plan_rows(const RandomWeights& weights, const TensorSpec& tensor, int index,
                 std::uint64_t codes, std::uint64_t scales) {
    fillers_.emplace_back([=, &weights](const Put& put) mutable {
      constexpr int rows_at_once = 256;
      const auto source = weights.matrix(tensor, index);
      UnpackedRows rows;
      std::vector<std::uint8_t> packed;
      for (int row = 0; row < tensor.rows; row += rows_at_once) {
        source->read(row, std::min(rows_at_once, tensor.rows - row), rows);
        const Bytes stored = rows.scales.empty() ? rows.codes : (packed = pack_nibbles(rows.codes));
        put(std::exchange(codes, codes + stored.size()), stored);
        put(std::exchange(scales, scales + rows.scales.size()), rows.scales);
      }
    });
  }

  static constexpr ElementType bf16 = {"BF16", 1, 2};
  static constexpr ElementType f16 = {"F16", 1, 2};
  static constexpr ElementType i32 = {"I32", 1, 4};

  const Config& config_;
  const Format& format_;
  int group_;
  std::uint64_t seed_;
  std::list<RandomWeights> weights_;  // the fillers refer to them
  json::object header_;
  json::array skipped_;
  std::uint64_t end_ = 0;
  std::vector<std::function<void(const Put&)>> fillers_;
};

// Removes what belonged to the original's weights and tokenizer.
void clear_origin(json::object& config) {
  for (const char* key :
       {"quantization_config", "compression_config", "quantization", "torch_dtype"}) {
    config.erase(key);
  }
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    config[key] = nullptr;
  }
  config["dtype"] = "bfloat16";
  if (json::value* nested = config.if_contains("text_config");
      nested != nullptr && nested->is_object()) {
    clear_origin(nested->get_object());
  }
}

void write_tokenizer(const fs::path& from, int vocabulary, const fs::path& folder) {
  if (from.empty()) {
    for (const auto& [name, text] : random_tokenizer_files(vocabulary)) {
      write_text(folder / name, text);
    }
    return;
  }
  read_generation(from, Settings(json::object(), ""), vocabulary);  // refuses one that is too large
  for (const char* name : tokenizer_files) {
    if (fs::exists(from / name)) {
      write_text(folder / name, read_text(from / name));
    }
  }
}

}  // namespace

std::vector<std::string> random_formats() {
  std::vector<std::string> names(formats.size());
  std::ranges::transform(formats, names.begin(), &Format::name);
  return names;
}

void write_random_checkpoint(const RandomCheckpoint& options, const fs::path& folder) {
  const auto* format = std::ranges::find(formats, options.format, &Format::name);
  if (format == formats.end()) {
    refuse("the format {} is none of {}", options.format, list_names(formats, &Format::name));
  }
  const Settings settings = Settings::read(options.config);
  const Config config = read_config(settings);
  fs::create_directories(folder);
  if (!fs::is_empty(folder)) {
    refuse("{} is not empty", folder.string());
  }
  write_tokenizer(options.tokenizer, config.spec.vocabulary, folder);
  WeightsWriter writer(config, *format, options.seed);
  writer.plan(config.spec, settings.has("text_config") ? "model.language_model." : "model.");
  if (text_config(settings).integer("mtp_num_hidden_layers", 0, 1, 0) == 1) {
    writer.plan(mtp_config(config).spec, "mtp.");
  }
  json::object written = json::parse(read_text(options.config)).as_object();
  clear_origin(written);
  if (format->packing) {
    written["quantization_config"] = writer.quantization_config();
  }
  writer.write(folder / "model.safetensors");
  // Last, so that an interrupted run leaves nothing that loads.
  write_text(folder / "config.json", json::serialize(written));
}

}  // namespace headgate::engine
