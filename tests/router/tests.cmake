headgate_test(router SOURCES ${here}/router_test.cpp USES headgate_router LABELS sanitize)
