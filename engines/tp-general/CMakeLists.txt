headgate_library(tp_general SOURCES policy.cpp USES headgate_runtime)
