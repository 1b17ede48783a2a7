option(HEADGATE_FUZZ "Link the fuzz targets to libFuzzer; tests/fuzz/run.sh sets this" OFF)

add_library(fuzz_driver OBJECT ${CMAKE_CURRENT_LIST_DIR}/driver.cpp)
if(HEADGATE_FUZZ)
  target_compile_definitions(fuzz_driver PRIVATE HEADGATE_FUZZ)
  target_link_options(fuzz_driver INTERFACE -fsanitize=fuzzer)
endif()

# run.sh reads the names from here.
file(WRITE ${PROJECT_BINARY_DIR}/fuzzers.txt "")

# headgate_fuzzer(NAME SOURCES files... USES libraries...) declares NAME_fuzzer. The sources define
# the functions of tests/fuzz/target.h. In an ordinary build it is a test that runs its seeds.
function(headgate_fuzzer name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name}_fuzzer ${ARG_SOURCES})
  target_link_libraries(${name}_fuzzer PRIVATE fuzz_driver ${ARG_USES})
  file(APPEND ${PROJECT_BINARY_DIR}/fuzzers.txt "${name}\n")
  if(NOT HEADGATE_FUZZ)
    add_test(NAME ${name}_seeds COMMAND ${name}_fuzzer)
  endif()
endfunction()
