headgate_library(fast_single SOURCES policy.cpp USES headgate_runtime)
