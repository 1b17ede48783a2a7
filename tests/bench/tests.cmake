headgate_test(bench SOURCES ${here}/rates_test.cpp USES headgate_bench)
