headgate_test(api
  SOURCES ${here}/reply_test.cpp ${here}/request_test.cpp
  USES headgate_api
  LABELS sanitize
)
