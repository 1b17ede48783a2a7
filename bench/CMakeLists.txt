headgate_library(bench
  SOURCES prompts.cpp rates.cpp report.cpp server.cpp statistics.cpp
  USES headgate_http Boost::json
)
