#include "engines/common/cpu/device.h"

#include <algorithm>

#include "engines/common/cpu/kernels.h"
#include "tests/engines/device/conformance.h"

namespace headgate::engine {
namespace {

DeviceUnderTest with(const std::string& name, int threads) {
  return {name, [=]() -> std::unique_ptr<Device> {
            for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
              if (kernels->name == name) {
                return open_cpu_device({.threads = threads, .kernels = kernels});
              }
            }
            return nullptr;
          }};
}

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance,
                         testing::Values(with("portable", 1), with("AVX2", 3), with("AVX-512", 2)));

}  // namespace
}  // namespace headgate::engine
