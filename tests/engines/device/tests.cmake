headgate_library(tiny_models SOURCES ${here}/tiny_models.cpp ${here}/real_shapes.cpp
                 USES headgate_model)

add_library(headgate_conformance OBJECT ${here}/conformance.cpp)
target_link_libraries(headgate_conformance PUBLIC headgate_tiny_models GTest::gtest)
