headgate_sources(sources *.cpp)
headgate_library(checkpoint SOURCES ${sources}
                 USES headgate_weights Boost::json fmt::fmt spdlog::spdlog)

# Most of it runs once, on headers, and -O1 builds that in far less time. These touch every weight.
target_compile_options(headgate_checkpoint PRIVATE -O1)
set_source_files_properties(
  gguf_types.cpp packed.cpp plain.cpp quantize.cpp random_checkpoint.cpp strips.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
