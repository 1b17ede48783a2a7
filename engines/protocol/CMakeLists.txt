headgate_library(protocol
  SOURCES channel.cpp codec.cpp worker.cpp
  USES Boost::headers Threads::Threads
)
