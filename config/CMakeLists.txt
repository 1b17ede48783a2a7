headgate_library(config
  SOURCES config.cpp document.cpp load.cpp pattern.cpp
  USES Boost::url fmt::fmt PkgConfig::pcre2 yaml-cpp
)
