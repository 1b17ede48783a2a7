headgate_library(plan SOURCES plan.cpp USES headgate_config headgate_fast_single headgate_tp_general)
headgate_library(terminal SOURCES terminal.cpp USES headgate_characters)
headgate_library(judge SOURCES doctor/finding.cpp doctor/judge_machine.cpp doctor/judge_upstreams.cpp
                       USES headgate_plan headgate_terminal)

headgate_sources(sources *.cpp)
list(FILTER sources EXCLUDE REGEX "/(plan|terminal).cpp$")
add_executable(headgate ${sources} doctor/machine.cpp doctor/memory.cpp doctor/upstreams.cpp)
target_compile_definitions(headgate PRIVATE HEADGATE_VERSION="${PROJECT_VERSION}")
# Nothing here is hot, and CLI11 is slow to optimise.
target_compile_options(headgate PRIVATE -O1)
target_compile_options(headgate_judge PRIVATE -O1)
target_link_libraries(headgate PRIVATE
  CLI11::CLI11
  CURL::libcurl
  headgate_bench
  headgate_checkpoint
  headgate_config
  headgate_hub
  headgate_gateway
  headgate_judge
  headgate_plan
  headgate_protocol
  headgate_terminal
)
