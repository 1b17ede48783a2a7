headgate_library(backends
  SOURCES child_engine.cpp choice_decoder.cpp cloud.cpp generation.cpp process.cpp prompts.cpp
  USES headgate_api headgate_http headgate_protocol headgate_text spdlog::spdlog
)
