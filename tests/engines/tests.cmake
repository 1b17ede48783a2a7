add_executable(logits ${here}/logits.cpp)
target_compile_options(logits PRIVATE -O0)
target_link_libraries(logits PRIVATE headgate_runtime headgate_tiny_models CLI11::CLI11)

add_executable(model_bench ${PROJECT_SOURCE_DIR}/bench/model_bench.cpp)
target_compile_options(model_bench PRIVATE -O0)
target_link_libraries(model_bench PRIVATE headgate_runtime headgate_tiny_models CLI11::CLI11)

headgate_test(engine
  SOURCES ${here}/cache/prefix_cache_test.cpp ${here}/device/self_test_test.cpp
          ${here}/runtime/memory_plan_test.cpp ${here}/runtime/step_loop_test.cpp
          ${here}/sampling/sampling_test.cpp ${here}/weights/numbers_test.cpp
  USES headgate_fast_single headgate_tp_general headgate_tiny_models
  LABELS sanitize)
