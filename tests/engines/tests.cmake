add_executable(logits ${here}/logits.cpp)
target_compile_options(logits PRIVATE -O0)
target_link_libraries(logits PRIVATE headgate_runtime headgate_tiny_models CLI11::CLI11)

add_executable(model_bench ${PROJECT_SOURCE_DIR}/bench/model_bench.cpp)
target_compile_options(model_bench PRIVATE -O0)
target_link_libraries(model_bench PRIVATE headgate_runtime CLI11::CLI11)
