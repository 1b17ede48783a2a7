headgate_test(hub SOURCES ${here}/resolve_test.cpp USES headgate_hub)
