// From the tensors of a GGUF file to those of the model. Its converter has done to norms and decays
// what the forward pass expects. It has also reordered DeltaNet's value heads, in every tensor
// alike, and they stay so: undoing that would split blocks.

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "engines/common/checkpoint/config.h"
#include "engines/common/checkpoint/gguf_file.h"
#include "engines/common/checkpoint/gguf_text.h"
#include "engines/common/checkpoint/gguf_types.h"
#include "engines/common/checkpoint/plain.h"
#include "engines/common/checkpoint/stored_model.h"

namespace headgate::engine {
namespace {

// A tensor that can stand for several: their rows, one after another.
struct Fusion {
  std::string_view name;
  std::vector<Role> parts;
};

const std::array<Fusion, 5> fusions = {{
    {"attn_qkv.weight", {Role::query, Role::key, Role::value}},
    {"attn_qkv.bias", {Role::query_bias, Role::key_bias, Role::value_bias}},
    {"attn_qkv_gate.weight", {Role::delta_qkv, Role::delta_z}},
    {"ssm_beta_alpha.weight", {Role::delta_b, Role::delta_a}},
    {"ffn_gate_up_exps.weight", {Role::expert_gate, Role::expert_up}},
}};

constexpr std::array paired_roles = {Role::query, Role::key, Role::query_bias, Role::key_bias};

// A vector counts as a column, so that it is fused and paired like its matrix.
std::pair<std::int64_t, std::int64_t> rows_and_columns(const TensorSpec& tensor) {
  if (!tensor.is_matrix() && tensor.rows == 1) {
    return {tensor.columns, 1};
  }
  return {tensor.rows, tensor.columns};
}

std::string block_prefix(int block) {
  return fmt::format("blk.{}.", block);
}

class GgufReader {
 public:
  GgufReader(Config config, TensorIndex& index, int first_block = 0)
      : config_(std::move(config)), index_(index), first_block_(first_block) {}

  // Adds what only the tensors can tell.
  const Config& complete_config() {
    ModelSpec& spec = config_.spec;
    const Tensor& embedding = index_.take(name({Role::embedding}));
    if (embedding.shape.size() != 2 || embedding.shape[0] < 1 ||
        embedding.shape[0] > max_vocabulary) {
      embedding.reject(fmt::format("must be a matrix of at most {} rows", max_vocabulary));
    }
    spec.vocabulary = static_cast<int>(embedding.shape[0]);
    spec.tied_output = !has({Role::output});
    const auto attention = std::ranges::find(spec.layers, Mixer::attention, &LayerSpec::mixer);
    if (attention != spec.layers.end()) {
      const auto layer = static_cast<int>(attention - spec.layers.begin());
      spec.qkv_bias = config_.architecture.qkv_bias || has({Role::query_bias, layer}) ||
                      find_fusion({Role::query_bias, layer}) != nullptr;
      spec.attention_output_bias = has({Role::attention_output_bias, layer});
    }
    if (constexpr const char* divisors = "rope_freqs.weight"; index_.find(divisors) != nullptr) {
      divide_frequencies(index_.take(divisors).shaped({std::ssize(spec.rope_frequencies)}));
    }
    return config_;
  }

  StoredWeights read() {
    const std::vector<TensorSpec> tensors = tensors_of(config_.spec);
    for (const TensorSpec& tensor : tensors) {
      specs_[tensor.id] = tensor;
    }
    StoredWeights weights{config_.spec};
    for (const TensorSpec& tensor : tensors) {
      if (tensor.is_matrix()) {
        for (const Tensor& matrix : locate(tensor)) {
          const StoredMatrix& stored =
              weights.matrices[tensor.id].emplace_back(gguf_matrix(matrix));
          if (matrix.type.block > 1 && stored.layout.plain()) {
            widened_ += matrix.shape[0] * matrix.shape[1];
          }
        }
      } else {
        const Tensor vector = locate(tensor).front();
        plain_layout(vector);
        weights.vectors[tensor.id] = [vector] { return read_floats(vector); };
      }
    }
    return weights;
  }

  // The quantised weights that `read` found no packed layout for.
  std::int64_t widened() const { return widened_; }

 private:
  std::string name(TensorId id) const {
    return gguf_name(config_.architecture, config_.spec, id, first_block_);
  }
  bool has(TensorId id) const { return index_.find(name(id)) != nullptr; }

  // The form that Llama 3's RoPE scaling takes here.
  void divide_frequencies(const Tensor& tensor) {
    const std::vector<float> divisors = read_floats(tensor);
    for (std::size_t pair = 0; pair < divisors.size(); ++pair) {
      if (!std::isnormal(divisors[pair]) || divisors[pair] < 0) {
        tensor.reject("holds a number that is not positive");
      }
      config_.spec.rope_frequencies[pair] /= divisors[pair];
    }
  }

  std::string fused_name(const Fusion& fusion, int layer) const {
    return block_prefix(first_block_ + layer).append(fusion.name);
  }

  const Fusion* find_fusion(TensorId id) const {
    for (const Fusion& fusion : fusions) {
      if (std::ranges::count(fusion.parts, id.role) > 0 &&
          index_.find(fused_name(fusion, id.layer)) != nullptr) {
        return &fusion;
      }
    }
    return nullptr;
  }

  // One matrix for each of the stack.
  std::vector<Tensor> locate(const TensorSpec& spec) {
    const auto [rows, columns] = rows_and_columns(spec);
    const Fusion* fusion = has(spec.id) ? nullptr : find_fusion(spec.id);
    std::int64_t first = 0;
    std::int64_t total = 0;
    for (const Role role : fusion != nullptr ? fusion->parts : std::vector{spec.id.role}) {
      first = role == spec.id.role ? total : first;
      total += rows_and_columns(specs_.at({role, spec.id.layer})).first;
    }
    const Tensor whole =
        index_.take(fusion != nullptr ? fused_name(*fusion, spec.id.layer) : name(spec.id))
            .shaped({spec.stack, total, columns});
    std::vector<Tensor> stack;
    stack.reserve(spec.stack);
    for (int index = 0; index < spec.stack; ++index) {
      stack.push_back(whole.rows(index * total + first, rows));
    }
    if (config_.architecture.gguf_pairs_rows &&
        std::ranges::count(paired_roles, spec.id.role) > 0) {
      stack.front().paired_rows = config_.spec.attention.head_size;
    }
    return stack;
  }

  Config config_;
  TensorIndex& index_;
  int first_block_;
  std::map<TensorId, TensorSpec> specs_;
  std::int64_t widened_ = 0;
};

bool in_drafting_block(const Config& config, std::string_view tensor) {
  const int layers = static_cast<int>(config.spec.layers.size());
  for (int block = layers; block < layers + config.drafting_layers; ++block) {
    if (tensor.starts_with(block_prefix(block))) {
      return true;
    }
  }
  return false;
}

std::optional<StoredWeights> read_mtp_head(const Config& target, TensorIndex index) {
  const int block = static_cast<int>(target.spec.layers.size());
  if (!index.has_prefix(block_prefix(block))) {
    return std::nullopt;
  }
  StoredWeights head = GgufReader(mtp_config(target), index, block).read();
  index.refuse_leftovers([](std::string_view) { return false; });
  return head;
}

}  // namespace

StoredModel open_gguf(const std::filesystem::path& path) {
  GgufContents contents = read_gguf(path);
  GgufReader reader(read_gguf_config(contents.metadata), contents.tensors);
  const Config config = reader.complete_config();
  StoredModel model{reader.read()};
  contents.tensors.refuse_leftovers(
      [&](std::string_view tensor) { return in_drafting_block(config, tensor); });
  if (reader.widened() > 0) {
    spdlog::warn(
        "{} has tensors of Q4_1 or Q5_1, which load as F32: {:.1f} MiB, unless `--quantize q8` "
        "rounds them. A file without them, such as Q4_K_M or Q8_0, decodes faster",
        path.filename().string(), reader.widened() * sizeof(float) / 0x1p20);
  }
  model.generation = [metadata = contents.metadata, vocabulary = config.spec.vocabulary] {
    return read_gguf_generation(metadata, vocabulary);
  };
  model.mtp_head = [config, index = contents.tensors] { return read_mtp_head(config, index); };
  return model;
}

}  // namespace headgate::engine
