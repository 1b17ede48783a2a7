set(unpacking plain.cpp quantize.cpp)
set_source_files_properties(${unpacking} PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

headgate_library(checkpoint
  SOURCES ${unpacking} architecture.cpp checkpoint.cpp config.cpp file.cpp folder.cpp
          generation.cpp rope.cpp safetensors.cpp settings.cpp tensor.cpp
  USES headgate_weights Boost::json fmt::fmt)
