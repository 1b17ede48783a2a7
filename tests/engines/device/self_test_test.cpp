#include "engines/common/device/self_test.h"

#include <gmock/gmock.h>

#include "engines/common/device/reference.h"
#include "engines/common/model/random.h"
#include "tests/engines/device/forwarding_device.h"
#include "tests/engines/device/tiny_models.h"

namespace headgate::engine {
namespace {

// The reference, with one wrong number in the results of the operation named `broken`.
class FaultyDevice final : public ForwardingDevice {
 public:
  explicit FaultyDevice(std::string broken)
      : ForwardingDevice(open_reference_device()), broken_(std::move(broken)) {}

  std::string description() const override { return "a faulty device"; }

  using ForwardingDevice::run;
  void embed(const Matrix& table, Token first, float* output) override {
    ForwardingDevice::embed(table, first, output);
    spoil("embedding", output);
  }
  void run(const Linear& op) override { run_and_spoil("product", op, op.projections[0].output); }
  void run(const SwiGlu& op) override { run_and_spoil("SwiGLU", op, op.output); }
  void run(const Attention& op) override { run_and_spoil("attention", op, op.output); }
  void run(const DeltaNet& op) override { run_and_spoil("DeltaNet", op, op.output); }
  void run(const Experts& op) override { run_and_spoil("experts", op, op.output); }
  void run(const Sample& op) override {
    ForwardingDevice::run(op);
    op.results[2].token += broken_ == "sampling" ? 1 : 0;
  }

 private:
  void spoil(std::string_view name, float* output) const {
    if (name == broken_ && output != nullptr) {
      output[5] += 0.5F;
    }
  }

  template <class Operation>
  void run_and_spoil(std::string_view name, const Operation& op, float* output) {
    ForwardingDevice::run(op);
    spoil(name, output);
  }

  std::string broken_;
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

TEST(SelfTest, SaysWhatAFaultyAttentionSees) {
  ModelSpec spec = tiny_dense();
  for (LayerSpec& layer : spec.layers) {
    layer.causal = false;
    layer.window = 40;
  }
  FaultyDevice device("attention");
  EXPECT_THAT([&] { self_test(device, RandomWeights(spec, bf16_layout, 1)); },
              testing::ThrowsMessage<std::runtime_error>(
                  testing::ContainsRegex("heads of [0-9]+, both ways, in a window differs")));
}

TEST(SelfTest, SkipsKernelsThatTheModelDoesNotUse) {
  FaultyDevice device("DeltaNet");
  EXPECT_NO_THROW(self_test(device, RandomWeights(tiny_dense(), bf16_layout, 1)));
}

}  // namespace
}  // namespace headgate::engine
