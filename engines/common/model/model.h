// A model on a device: the embedding, the layers and the output, in the one forward pass that
// serves every architecture and every device.
#pragma once

#include <functional>

#include "engines/common/model/layers.h"
#include "engines/common/model/logits.h"

namespace headgate::engine {

// What a model asks of its device. Whoever makes the model reserves this, or more.
StepLimits step_limits(const ModelSpec& spec, const Capacity& capacity);

class Model {
 public:
  // Reads no weights. Leaves out the device's own scratch, and ignores the capacity's pages and
  // state slots.
  static Footprint measure(const Device& device, const ModelWeights& weights,
                           const Capacity& capacity);

  // A shard needs its collective, and gives what the whole model would: the same on every rank.
  Model(Device& device, const ModelWeights& weights, const Capacity& capacity,
        Collective* collective = nullptr);

  const ModelSpec& spec() const { return spec_; }
  Device& device() const { return device_; }
  Collective* collective() const { return collective_; }
  std::vector<Pool> pools() const { return layers_.pools(); }

  // Is shown the residual stream, [the batch's rows][hidden], after each layer.
  using Watcher = std::function<void(int layer, const float* residual)>;

  // Advances each sequence's pages and state. Returns device memory that holds logits,
  // [output rows][vocabulary], until the next call.
  float* forward(const Batch& batch, const Watcher& watcher = {});
  void commit() { layers_.commit(); }

  // What a drafter borrows.
  void embed(float* output, int rows);  // the rows of the device's pass
  // The last pass's hidden states: the residual stream under the final norm.
  Input hidden(int rows) const;

 private:
  Device& device_;
  Collective* collective_;
  ModelSpec spec_;
  Tensors outside_;
  Layers layers_;
  Buffer residual_;
  Buffer final_;
  Logits logits_;
};

}  // namespace headgate::engine
