headgate_test(http
  SOURCES ${here}/server_test.cpp ${here}/sse_test.cpp
  USES headgate_http
  LABELS sanitize
)
