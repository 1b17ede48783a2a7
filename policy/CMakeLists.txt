headgate_library(policy
  SOURCES access.cpp egress.cpp ledger.cpp screen.cpp
  USES headgate_config Boost::json OpenSSL::Crypto PkgConfig::utf8proc spdlog::spdlog
       SQLite::SQLite3
)
