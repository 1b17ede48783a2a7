// A model on a device: its weights, the pools of pages and recurrent states, and the one forward
// pass that serves every architecture and every device.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "engines/common/device/device.h"
#include "engines/common/model/weights.h"

namespace headgate::engine {

// How much a model makes room for.
struct Capacity {
  int step_tokens = 0;
  int sequences = 0;  // in one step
  int outputs = 0;    // rows with logits in one step
  int context = 0;
  int pages = 0;
  int state_slots = 0;
};

// What a Model takes on a device, in bytes.
struct Footprint {
  std::size_t weights = 0;
  std::size_t scratch = 0;  // activations and the device's own, at the largest step
  std::size_t page = 0;     // one page in every layer
  std::size_t state = 0;    // one recurrent state in every layer
};

// Reads no weights. Ignores the capacity's pages and state slots.
Footprint measure_footprint(const Device& device, const ModelWeights& weights,
                            const Capacity& capacity);

class Model {
 public:
  Model(Device& device, const ModelWeights& weights, const Capacity& capacity);

  const ModelSpec& spec() const { return spec_; }
  Device& device() const { return device_; }

  // Advances each sequence's pages and state. Returns device memory that holds logits,
  // [output rows][vocabulary], until the next call.
  float* forward(const Batch& batch);

  void copy_page(int from, int to);
  void copy_state(int from, int to);

 private:
  static constexpr std::size_t role_count = static_cast<std::size_t>(Role::delta_norm) + 1;

  // The tensors of one layer, or those outside the layers. One that is absent reads as null.
  struct Tensors {
    std::array<std::unique_ptr<Matrix>, role_count> matrices;
    std::array<Buffer, role_count> vectors;

    const Matrix* matrix(Role role) const { return matrices[static_cast<int>(role)].get(); }
    const float* vector(Role role) const { return floats(vectors[static_cast<int>(role)]); }
  };

  struct Layer : Tensors {
    LayerSpec spec;
    Buffer pool;  // pages or states, by the mixer
  };

  void load(const ModelWeights& weights, const TensorSpec& tensor);
  Input normed(const Layer& layer, Role norm, int rows) const;
  void attention(const Layer& layer, int rows);
  void delta_net(const Layer& layer, int rows);
  void feed_forward(const Layer& layer, int rows);
  void add_to_residual(const Matrix* weights, const float* bias, int rows);
  void copy_in_pools(Mixer mixer, std::size_t bytes, int from, int to);

  Device& device_;
  ModelSpec spec_;
  Tensors outside_;
  std::vector<Layer> layers_;
  Buffer rope_frequencies_;

  std::vector<Buffer> activations_;  // owns the memory that the pointers below name
  float* residual_ = nullptr;
  std::array<float*, 4> projected_{};  // the outputs of a layer part's first product
  float* mixed_ = nullptr;             // the input of its last product
  float* final_ = nullptr;
  float* logits_ = nullptr;
};

}  // namespace headgate::engine
