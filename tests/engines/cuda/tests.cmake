find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS context)

# The twin's headers shadow CUDA's and the PTX header, so they come first wherever they are used.
# A misaligned access faults on a card, so it does here, with or without sanitizers.
function(headgate_use_twin target)
  target_include_directories(${target} BEFORE PRIVATE ${here}/twin/include)
  target_compile_options(${target} PRIVATE -Wno-unknown-pragmas -fno-strict-aliasing)
  if(NOT HEADGATE_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=alignment -fsanitize-undefined-trap-on-error)
  endif()
endfunction()

# Sets `result` to C++ files that stand for the sources: CMake gives a file only one language.
function(headgate_as_cpp result)
  foreach(source ${ARGN})
    get_filename_component(file ${source} NAME)
    file(CONFIGURE OUTPUT twin/${file}.cpp
         CONTENT "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
    list(APPEND files ${CMAKE_CURRENT_BINARY_DIR}/twin/${file}.cpp)
  endforeach()
  set(${result} ${files} PARENT_SCOPE)
endfunction()

headgate_sources(twin_sources ${here}/twin/*.cpp)
list(FILTER twin_sources EXCLUDE REGEX "/module.cpp$")
headgate_library(cuda_twin SOURCES ${twin_sources} USES Boost::context)
target_include_directories(headgate_cuda_twin BEFORE PRIVATE ${here}/twin/include)
set_source_files_properties(${here}/twin/block.cpp ${here}/twin/ptx.cpp
                            PROPERTIES COMPILE_OPTIONS -O3)

get_target_property(device_sources headgate_cuda_sources INTERFACE_SOURCES)
headgate_as_cpp(device_sources ${device_sources})
headgate_library(cuda_on_twin SOURCES ${device_sources}
                 USES headgate_cuda_twin headgate_weights Threads::Threads ${CMAKE_DL_LIBS})
headgate_use_twin(headgate_cuda_on_twin)
target_compile_options(headgate_cuda_on_twin PRIVATE -O1)
set_target_properties(headgate_cuda_on_twin PROPERTIES UNITY_BUILD OFF)  # as nvcc compiles them

add_executable(peer_check_twin ${PROJECT_SOURCE_DIR}/engines/common/cuda/peer_check/main.cpp)
target_link_libraries(peer_check_twin PRIVATE headgate_cuda_on_twin)
headgate_use_twin(peer_check_twin)

# It gives a program the twin's cards in place of the machine's. From an archive, it would be taken
# only by a program that calls it directly.
add_library(headgate_cuda_twin_module OBJECT ${here}/twin/module.cpp)
target_link_libraries(headgate_cuda_twin_module PUBLIC headgate_cuda_on_twin)
target_compile_definitions(headgate_cuda_twin_module
                           PUBLIC HEADGATE_TWIN_PEER_CHECK="$<TARGET_FILE:peer_check_twin>")
add_dependencies(headgate_cuda_twin_module peer_check_twin)

headgate_test(cuda_host
  SOURCES ${here}/host_test.cpp ${here}/kernels_test.cpp ${here}/sabotage_test.cpp
          ${here}/mixers_test.cpp ${here}/mixers_sabotage_test.cpp
          ${here}/product_choices_test.cpp ${here}/twin_test.cpp
  USES headgate_cuda_on_twin headgate_conformance LABELS cuda-host sanitize)
headgate_use_twin(cuda_host_test)

# These reach the device through module.h alone, so they run on the twin and on a card.
set(module_tests ${here}/collective_test.cpp ${here}/sampling_test.cpp ${here}/steps_test.cpp)

headgate_test(cuda_runtime
  SOURCES ${module_tests} ${here}/driver_test.cpp ${here}/graphs_test.cpp ${here}/join_test.cpp
          ${here}/sampling_sabotage_test.cpp
  USES headgate_cuda_twin_module headgate_engine_rig headgate_protocol LABELS cuda-host sanitize-full)
headgate_use_twin(cuda_runtime_test)

headgate_as_cpp(probe_source ${here}/ptx_probe.cu)
add_executable(ptx_probe_twin ${probe_source})
target_link_libraries(ptx_probe_twin PRIVATE headgate_cuda_on_twin)
headgate_use_twin(ptx_probe_twin)

headgate_as_cpp(rates_source ${PROJECT_SOURCE_DIR}/bench/forward/card_rates.cu)
add_executable(card_rates_twin ${rates_source})
target_link_libraries(card_rates_twin PRIVATE headgate_cuda_on_twin)
headgate_use_twin(card_rates_twin)

# The `logits` tool, with the twin as cuda:0.
add_executable(logits_twin $<TARGET_OBJECTS:logits>)
target_link_libraries(logits_twin PRIVATE headgate_cuda_twin_module headgate_runtime
                                          headgate_tiny_models)

add_library(cuda_rounding MODULE ${here}/rounded_module.cpp)

add_executable(packing_rate ${PROJECT_SOURCE_DIR}/bench/packing_rate.cpp
                            ${PROJECT_SOURCE_DIR}/engines/common/cuda/packing.cpp)
target_include_directories(packing_rate PRIVATE ${here}/twin/include)
target_compile_options(packing_rate PRIVATE -O3)
target_link_libraries(packing_rate PRIVATE headgate_device)

# The module itself on the twin, and a stand-in for NVML: a machine with cards, for `headgate`.
add_library(twin_cards MODULE ${PROJECT_SOURCE_DIR}/engines/common/cuda/cards.cpp)
target_compile_definitions(twin_cards PRIVATE HEADGATE_ARCHITECTURES=86)
target_link_libraries(twin_cards PRIVATE headgate_cuda_on_twin)
headgate_use_twin(twin_cards)
add_library(fake_nvml MODULE ${here}/fake_nvml.cpp)

headgate_test(cuda_module SOURCES ${here}/module_test.cpp ${here}/nvml_test.cpp
              USES headgate_cuda_loader)
target_compile_definitions(cuda_module_test PRIVATE HEADGATE_FAKE_NVML="$<TARGET_FILE:fake_nvml>")
add_dependencies(cuda_module_test fake_nvml)

if(HEADGATE_CUDA_ARCHITECTURES)
  target_compile_definitions(cuda_module_test PRIVATE
                             HEADGATE_CUDA_MODULE="$<TARGET_FILE:headgate_cuda>")

  headgate_test(cuda_card SOURCES ${here}/card_test.cpp ${here}/kernels_test.cpp
                                  ${here}/mixers_test.cpp
                USES headgate_cuda_loader headgate_conformance LABELS cuda-card)
  target_sources(cuda_card_test PRIVATE ${module_tests})

  include(${PROJECT_SOURCE_DIR}/engines/common/cuda/nvcc.cmake)
  add_executable(ptx_probe ${here}/ptx_probe.cu
                           ${PROJECT_SOURCE_DIR}/engines/common/cuda/runtime.cpp)
  headgate_use_nvcc(ptx_probe)
  add_executable(card_rates ${PROJECT_SOURCE_DIR}/bench/forward/card_rates.cu
                            ${PROJECT_SOURCE_DIR}/engines/common/cuda/runtime.cpp)
  headgate_use_nvcc(card_rates)

  headgate_test(nccl_library
    SOURCES ${here}/nccl_library_test.cpp ${PROJECT_SOURCE_DIR}/engines/common/cuda/nccl_library.cpp
    USES ${CMAKE_DL_LIBS})
  target_include_directories(nccl_library_test SYSTEM
                             PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()
