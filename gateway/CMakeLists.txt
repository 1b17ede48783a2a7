headgate_library(gateway
  SOURCES fleet.cpp gateway.cpp queue.cpp record.cpp request_path.cpp responder.cpp routes.cpp
  USES headgate_api headgate_backends headgate_config headgate_http headgate_metrics
       headgate_policy headgate_router spdlog::spdlog
)
