// Linked ahead of the loader, this makes the twin a program's cuda:0.
#include "engines/common/cuda/module.h"

#include "engines/common/cuda/device.h"

namespace headgate::engine {

std::unique_ptr<Device> open_cuda_device(int ordinal, const CudaPaths&) {
  return cuda::open_device(ordinal);
}

}  // namespace headgate::engine
