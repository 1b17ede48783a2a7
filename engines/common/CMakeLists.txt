headgate_library(weights SOURCES weights/source.cpp model/spec.cpp model/random.cpp)

headgate_library(device
  SOURCES device/host_device.cpp device/reference.cpp device/checks.cpp device/self_test.cpp
          sampling/reference.cpp
  USES headgate_weights fmt::fmt)

headgate_library(model SOURCES model/model.cpp USES headgate_device)

add_subdirectory(checkpoint)
add_subdirectory(cpu)
add_subdirectory(cuda)

headgate_library(runtime
  SOURCES cache/prefix_cache.cpp sampling/penalties.cpp runtime/devices.cpp runtime/memory_plan.cpp
          runtime/scheduler.cpp runtime/sequence.cpp runtime/start.cpp runtime/step_loop.cpp
  USES headgate_model headgate_checkpoint headgate_cpu headgate_cuda_loader spdlog::spdlog)
