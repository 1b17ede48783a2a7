headgate_test(policy SOURCES ${here}/policy_test.cpp USES headgate_policy LABELS sanitize)
