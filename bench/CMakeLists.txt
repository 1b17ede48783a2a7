headgate_library(statistics SOURCES statistics.cpp)

headgate_sources(sources suites/*.cpp)
headgate_library(bench SOURCES ${sources} USES headgate_backends headgate_statistics)
# It waits for servers, and most of it formats text: optimising would only slow the build.
target_compile_options(headgate_bench PRIVATE -O1)
