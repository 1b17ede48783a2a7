headgate_library(api
  SOURCES answer.cpp conversation.cpp json.cpp openai_reply.cpp openai_request.cpp
          openai_upstream.cpp
  USES headgate_http Boost::json fmt::fmt
)
