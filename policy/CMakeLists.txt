headgate_library(policy
  SOURCES access.cpp egress.cpp ledger.cpp quotas.cpp screen.cpp
  USES headgate_api headgate_config headgate_net PkgConfig::utf8proc spdlog::spdlog
       PkgConfig::xxhash SQLite::SQLite3
)
