headgate_sources(sources *.cpp)
headgate_library(backends SOURCES ${sources}
  USES headgate_api headgate_blocks headgate_config headgate_http headgate_protocol headgate_text
       spdlog::spdlog)
