# headgate_kernels(ISA "Name" LANES flags...) builds the table ISA_kernels as headgate_ISA.
function(headgate_kernels isa name lanes)
  set(folder ${PROJECT_SOURCE_DIR}/engines/common/cpu/kernels)
  add_library(headgate_${isa} STATIC ${folder}/table.cpp ${folder}/mixer_table.cpp)
  set_target_properties(headgate_${isa} PROPERTIES UNITY_BUILD OFF)
  target_compile_definitions(headgate_${isa} PRIVATE HEADGATE_ISA=${isa} HEADGATE_LANES=${lanes}
                             HEADGATE_TABLE=${isa}_kernels HEADGATE_ZEN_TABLE=${isa}_zen_kernels
                             HEADGATE_ISA_NAME="${name}")
  target_compile_options(headgate_${isa} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
  if(NOT HEADGATE_SANITIZE)
    target_compile_options(headgate_${isa} PRIVATE -O3)
  endif()
endfunction()

headgate_kernels(portable "portable" 4)
set(tables headgate_portable)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(avx2 -mavx2 -mfma -mf16c -mtune=haswell)
  headgate_kernels(avx2 "AVX2" 8 ${avx2})
  # GCC 12's own AVX-512 header reads a deliberately undefined vector.
  headgate_kernels(avx512 "AVX-512" 16 ${avx2} -mavx512f -mavx512bw -mavx512vl -mavx512dq
                   -mavx512vnni -Wno-uninitialized)
  list(APPEND tables headgate_avx2 headgate_avx512)
endif()

headgate_sources(sources *.cpp)
headgate_library(cpu SOURCES ${sources} USES headgate_device ${tables} Threads::Threads)
if(NOT HEADGATE_SANITIZE)
  set_source_files_properties(matrix.cpp PROPERTIES COMPILE_OPTIONS -O3)
endif()
