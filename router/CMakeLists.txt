headgate_library(router
  SOURCES engine_model.cpp prefix_index.cpp rank.cpp rates.cpp router.cpp
  USES headgate_config PkgConfig::xxhash
)
