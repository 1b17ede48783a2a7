headgate_library(hub
  SOURCES cache.cpp hub.cpp name.cpp progress.cpp remote.cpp selection.cpp settings.cpp transfer.cpp
  USES headgate_characters headgate_net Boost::json CURL::libcurl fmt::fmt OpenSSL::Crypto
)
