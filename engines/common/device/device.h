// The one interface between a model and the hardware that runs it.
//
// Calls take effect in order, and may return before they have. `download` and `sample` wait. Host
// memory passed in may be reused as soon as a call returns. One thread uses a device. A device that
// throws is not used again.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engines/common/device/operations.h"

namespace headgate::engine {

// Device memory. It, like a Matrix, must not outlive its device.
using Buffer = std::unique_ptr<std::byte[], std::function<void(std::byte*)>>;

inline float* floats(const Buffer& buffer) {
  return reinterpret_cast<float*>(buffer.get());
}

// The most that any step will ask of a device.
struct StepLimits {
  int tokens = 0;
  int sequences = 0;
  int outputs = 0;     // rows that need logits
  int context = 0;     // tokens of one sequence
  int columns = 0;     // of any matrix
  int rows = 0;        // of any matrix but the embedding and the output
  int vocabulary = 0;  // rows of those two
  AttentionShape attention;
  DeltaNetShape delta_net;
  ExpertsShape experts;
};

class Device {
 public:
  virtual ~Device() = default;

  // For people: "CPU, 8 threads, AVX2".
  virtual std::string description() const = 0;

  // Planning. These say what `load` (for each matrix of a stack) and `reserve` would take.
  virtual std::size_t free_bytes() const = 0;
  virtual std::size_t matrix_bytes(const MatrixShape& shape) const = 0;
  virtual std::size_t scratch_bytes(const StepLimits& limits) const = 0;

  // Start-up. Steps allocate no device memory.
  virtual Buffer allocate(std::size_t bytes) = 0;  // zeroed, aligned to 64 bytes
  virtual std::unique_ptr<Matrix> load(std::span<const WeightSource* const> stack) = 0;
  virtual void reserve(const StepLimits& limits) = 0;  // replaces any earlier reservation

  virtual void upload(void* to, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, const void* from) = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;

  // Sets the batch that embed, gather, Attention and DeltaNet work on.
  virtual void begin_step(const Batch& batch) = 0;
  // output[i] = the table's row for token i. A table has no input order.
  virtual void embed(const Matrix& table, float* output) = 0;
  // output[i] = input[output_rows[i]], rows of `width` floats.
  virtual void gather(const float* input, int width, float* output) = 0;
  virtual void run(const Linear& operation) = 0;
  virtual void run(const SwiGlu& operation) = 0;
  virtual void run(const Attention& operation) = 0;
  virtual void run(const DeltaNet& operation) = 0;
  virtual void run(const Experts& operation) = 0;
  virtual void sample(const Sample& operation) = 0;
};

inline Buffer upload(Device& device, std::span<const float> values) {
  Buffer buffer = device.allocate(values.size_bytes());
  device.upload(buffer.get(), std::as_bytes(values));
  return buffer;
}

inline std::vector<float> download(Device& device, const float* from, std::size_t count) {
  std::vector<float> values(count);
  device.download(std::as_writable_bytes(std::span(values)), from);
  return values;
}

}  // namespace headgate::engine
