# Included by each folder that has a target for nvcc.

foreach(architecture IN LISTS HEADGATE_CUDA_ARCHITECTURES)
  if(NOT architecture GREATER_EQUAL 80)
    message(FATAL_ERROR "HEADGATE_CUDA_ARCHITECTURES holds '${architecture}'; "
                        "the kernels need compute capability 80 or later")
  endif()
endforeach()
set(CMAKE_CUDA_ARCHITECTURES ${HEADGATE_CUDA_ARCHITECTURES})
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
# CMake 3.25 does not know nvcc's flag for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)

# Kernels call constexpr functions that the host calls too. ptxas warns of a register spill.
function(headgate_use_nvcc target)
  set(flags --expt-relaxed-constexpr -Xptxas=--warn-on-spills
            -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-Wno-unknown-pragmas)
  if(HEADGATE_WERROR)
    list(APPEND flags -Werror=all-warnings)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endfunction()
