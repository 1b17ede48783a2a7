add_executable(dump_checkpoint ${here}/dump_checkpoint.cpp)
target_link_libraries(dump_checkpoint PRIVATE headgate_checkpoint)
