find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS context)

headgate_library(cuda_twin
  SOURCES ${here}/twin/block.cpp ${here}/twin/memory.cpp ${here}/twin/ptx.cpp
          ${here}/twin/runtime.cpp
  USES Boost::context)
target_include_directories(headgate_cuda_twin BEFORE PUBLIC ${here}/twin/include)
target_compile_options(headgate_cuda_twin PRIVATE -O3 PUBLIC -Wno-unknown-pragmas)

# headgate_on_twin(NAME files...) compiles CUDA sources as C++. Each is included from a generated
# file, because CMake gives a source one language for all the targets of a folder.
function(headgate_on_twin name)
  foreach(source ${ARGN})
    get_filename_component(file ${source} NAME)
    file(CONFIGURE OUTPUT twin/${file}.cpp
         CONTENT "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
    list(APPEND wrappers ${CMAKE_CURRENT_BINARY_DIR}/twin/${file}.cpp)
  endforeach()
  add_library(${name} OBJECT ${wrappers})
  target_include_directories(${name} BEFORE PRIVATE ${here}/twin/include)
  target_link_libraries(${name} PUBLIC headgate_cuda_twin headgate_weights Threads::Threads)
  # A misaligned access faults on a card, so it does here, with or without sanitizers.
  target_compile_options(${name} PRIVATE -fno-strict-aliasing)
  if(NOT HEADGATE_SANITIZE)
    target_compile_options(${name} PRIVATE -O1 -fsanitize=alignment -fsanitize-undefined-trap-on-error)
  endif()
endfunction()

get_target_property(device_sources headgate_cuda_sources INTERFACE_SOURCES)
headgate_on_twin(headgate_cuda_on_twin ${device_sources})

headgate_test(cuda_host SOURCES ${here}/host_test.cpp
              USES headgate_cuda_on_twin headgate_conformance LABELS cuda-host sanitize)
