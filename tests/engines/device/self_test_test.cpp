#include "engines/common/device/self_test.h"

#include <gmock/gmock.h>

#include "engines/common/device/reference.h"
#include "engines/common/model/random.h"
#include "tests/engines/device/tiny_models.h"

namespace headgate::engine {
namespace {

// The reference, with one wrong number in the results of the operation named `broken`.
class FaultyDevice final : public Device {
 public:
  explicit FaultyDevice(std::string broken) : broken_(std::move(broken)) {}

  std::string description() const override { return "a faulty device"; }
  std::size_t free_bytes() const override { return sound_->free_bytes(); }
  std::size_t matrix_bytes(const MatrixShape& shape) const override {
    return sound_->matrix_bytes(shape);
  }
  std::size_t scratch_bytes(const StepLimits& limits) const override {
    return sound_->scratch_bytes(limits);
  }
  Buffer allocate(std::size_t bytes) override { return sound_->allocate(bytes); }
  std::unique_ptr<Matrix> load(std::span<const WeightSource* const> stack) override {
    return sound_->load(stack);
  }
  void reserve(const StepLimits& limits) override { sound_->reserve(limits); }
  void upload(void* to, std::span<const std::byte> from) override { sound_->upload(to, from); }
  void download(std::span<std::byte> to, const void* from) override { sound_->download(to, from); }
  void copy(void* to, const void* from, std::size_t bytes) override {
    sound_->copy(to, from, bytes);
  }
  void begin_step(const Batch& batch) override { sound_->begin_step(batch); }
  void gather(const float* input, int width, float* output) override {
    sound_->gather(input, width, output);
  }

  void embed(const Matrix& table, float* output) override {
    sound_->embed(table, output);
    spoil("embedding", output);
  }
  void run(const Linear& op) override { run_and_spoil("product", op, op.projections[0].output); }
  void run(const SwiGlu& op) override { run_and_spoil("SwiGLU", op, op.output); }
  void run(const Attention& op) override { run_and_spoil("attention", op, op.output); }
  void run(const DeltaNet& op) override { run_and_spoil("DeltaNet", op, op.output); }
  void run(const Experts& op) override { run_and_spoil("experts", op, op.output); }
  void sample(const Sample& op) override {
    sound_->sample(op);
    op.results[2].token += broken_ == "sampling" ? 1 : 0;
  }

 private:
  void spoil(std::string_view name, float* output) const {
    output[5] += name == broken_ ? 0.5F : 0;
  }

  template <class Operation>
  void run_and_spoil(std::string_view name, const Operation& op, float* output) {
    sound_->run(op);
    spoil(name, output);
  }

  std::string broken_;
  std::unique_ptr<Device> sound_ = open_reference_device();
};

TEST(SelfTest, NamesTheKernelThatGivesOneWrongNumber) {
  const RandomWeights weights(tiny_experts(), symmetric_layout(4), 1);
  for (const std::string kernel :
       {"embedding", "product", "SwiGLU", "attention", "DeltaNet", "experts", "sampling"}) {
    FaultyDevice device(kernel);
    EXPECT_THAT([&] { self_test(device, weights); },
                testing::ThrowsMessage<std::runtime_error>(
                    testing::HasSubstr("a faulty device: " + kernel)));
  }
}

TEST(SelfTest, SkipsKernelsThatTheModelDoesNotUse) {
  FaultyDevice device("DeltaNet");
  EXPECT_NO_THROW(self_test(device, RandomWeights(tiny_dense(), bf16_layout, 1)));
}

}  // namespace
}  // namespace headgate::engine
