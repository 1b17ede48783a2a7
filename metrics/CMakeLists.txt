headgate_library(metrics SOURCES metrics.cpp USES PkgConfig::prometheus)
