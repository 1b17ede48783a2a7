headgate_test(metrics SOURCES ${here}/metrics_test.cpp USES headgate_metrics)
