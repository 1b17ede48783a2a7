#include "engines/common/cpu/device.h"
#include "engines/common/cpu/kernels.h"
#include "tests/engines/device/conformance.h"

namespace headgate::engine {
namespace cpu {
extern const Kernels emulated_kernels;
}

namespace {

std::unique_ptr<Device> open_emulated() {
  return open_cpu_device({.threads = 2, .kernels = &cpu::emulated_kernels});
}

INSTANTIATE_TEST_SUITE_P(Emulated, Conformance,
                         testing::Values(DeviceUnderTest{"emulated AVX-512", open_emulated}));

}  // namespace
}  // namespace headgate::engine
