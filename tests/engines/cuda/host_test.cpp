// The CUDA device's kernels and launch code, on the host twin.
#include "engines/common/cuda/device.h"
#include "tests/engines/device/conformance.h"

namespace headgate::engine {
namespace {

INSTANTIATE_TEST_SUITE_P(Cuda, Conformance,
                         testing::Values(DeviceUnderTest{"the host twin",
                                                         [] { return cuda::open_device(0); }}));

}  // namespace
}  // namespace headgate::engine
