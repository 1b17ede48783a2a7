headgate_library(cuda_loader SOURCES bus.cpp module.cpp nvml.cpp USES ${CMAKE_DL_LIBS})
# The tests link the host twin in place of module.cpp alone.
set_source_files_properties(module.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The device. The module compiles it for cards, and the tests for the host twin.
add_library(headgate_cuda_sources INTERFACE)
headgate_sources(sources *.cu *.cpp)
list(FILTER sources EXCLUDE REGEX "/(bus|cards|module|nvml).cpp$")
target_sources(headgate_cuda_sources INTERFACE ${sources})
target_link_libraries(headgate_cuda_sources INTERFACE headgate_weights Threads::Threads
                                                      ${CMAKE_DL_LIBS})

if(HEADGATE_CUDA_ARCHITECTURES)
  include(nvcc.cmake)
  add_library(headgate_cuda MODULE cards.cpp)
  string(JOIN , architectures ${HEADGATE_CUDA_ARCHITECTURES})
  set_source_files_properties(cards.cpp PROPERTIES
                              COMPILE_DEFINITIONS HEADGATE_ARCHITECTURES=${architectures})
  target_link_libraries(headgate_cuda PRIVATE headgate_cuda_sources)
  target_link_options(headgate_cuda PRIVATE LINKER:--no-undefined)
  headgate_use_nvcc(headgate_cuda)
  set_source_files_properties(packing.cpp PROPERTIES COMPILE_OPTIONS -O3)
  set_source_files_properties(sampling.cu PROPERTIES COMPILE_OPTIONS --fmad=false)

  # The module starts it from its own folder.
  add_executable(headgate_peer_check peer_check/main.cpp peer_path.cpp runtime.cpp)
  set_source_files_properties(peer_check/main.cpp PROPERTIES LANGUAGE CUDA)
  headgate_use_nvcc(headgate_peer_check)

  # Whatever can load the module has both built.
  add_dependencies(headgate_cuda_loader headgate_cuda headgate_peer_check)
endif()
