add_subdirectory(web)

headgate_sources(sources *.cpp)
headgate_library(gateway SOURCES ${sources}
  USES headgate_api headgate_backends headgate_config headgate_http headgate_metrics
       headgate_policy headgate_router headgate_web PkgConfig::xxhash spdlog::spdlog)
target_compile_definitions(headgate_gateway PRIVATE HEADGATE_VERSION="${PROJECT_VERSION}")
