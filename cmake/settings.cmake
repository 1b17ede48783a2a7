# Compiler settings for every target, and the function that declares a folder's library.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Most of the time that a file takes goes to the libraries' headers and templates, so a target's
# files are compiled together, some at a time. A file with options of its own is compiled alone.
option(CMAKE_UNITY_BUILD "Compile a target's files in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 24 CACHE STRING "The most files in a batch")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Kernels ask for -O3 themselves; elsewhere it costs build time and gains nothing.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# Designated initialisers leave out fields on purpose. GCC 12 reports false overlaps and overflows
# inside std::string and std::vector when it optimises.
string(APPEND CMAKE_CXX_FLAGS " -Wall -Wextra -Wno-missing-field-initializers")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  string(APPEND CMAKE_CXX_FLAGS " -Wno-restrict -Wno-stringop-overflow -Wno-maybe-uninitialized")
  # It takes each file of a batch for a header, and Asio's allocator of coroutine frames for a
  # mismatch when it inlines only half of it.
  string(APPEND CMAKE_CXX_FLAGS " -Wno-subobject-linkage -Wno-mismatched-new-delete")
endif()
if(HEADGATE_WERROR)
  string(APPEND CMAKE_CXX_FLAGS " -Werror")
endif()
if(HEADGATE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -D_GLIBCXX_ASSERTIONS")
  string(APPEND CMAKE_CXX_FLAGS " -fsanitize=${HEADGATE_SANITIZE} -fno-sanitize-recover=all")
endif()
# Asio has fences beside its mutexes. The sanitizer does not see them, and needs only the mutexes.
if(HEADGATE_SANITIZE MATCHES thread AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  string(APPEND CMAKE_CXX_FLAGS " -Wno-tsan")
endif()

include_directories(${PROJECT_SOURCE_DIR})

# Under a sanitizer, the gateway's libraries take far longer to compile than their tests to run.
function(headgate_compile_quickly name)
  if(name MATCHES "^(api|backends|config|gateway|http|metrics|net|policy|protocol|router|text)$")
    target_compile_options(headgate_${name} PRIVATE -O0)
    # A check of every pointer doubles that time, and the address sanitizer finds the bad ones.
    target_compile_options(headgate_${name} PRIVATE
      -fno-sanitize=null,alignment,vptr,object-size,pointer-overflow)
  endif()
endfunction()

# headgate_library(NAME SOURCES files... [USES libraries...]) declares headgate_NAME.
function(headgate_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_library(headgate_${name} STATIC ${ARG_SOURCES})
  target_link_libraries(headgate_${name} PUBLIC ${ARG_USES})
  if(HEADGATE_SANITIZE AND NOT HEADGATE_SANITIZE MATCHES fuzzer)
    headgate_compile_quickly(${name})
  endif()
endfunction()

# headgate_sources(RESULT patterns...) sets RESULT to the files that match.
function(headgate_sources result)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${files} PARENT_SCOPE)
endfunction()
