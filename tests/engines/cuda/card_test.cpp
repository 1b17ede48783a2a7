// The CUDA device on the first card, through the module. Skipped where there is no card.
#include "engines/common/cuda/module.h"
#include "tests/engines/device/conformance.h"

namespace headgate::engine {
namespace {

std::unique_ptr<Device> open_first_card() {
  return list_cards().empty() ? nullptr : open_cuda_device(0);
}

INSTANTIATE_TEST_SUITE_P(Cuda, Conformance,
                         testing::Values(DeviceUnderTest{"cuda:0", open_first_card}));

}  // namespace
}  // namespace headgate::engine
