headgate_test(cpu SOURCES ${here}/device_test.cpp USES headgate_cpu headgate_conformance LABELS sanitize)
