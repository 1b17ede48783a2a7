headgate_library(weights SOURCES weights/source.cpp model/spec.cpp model/random.cpp)

headgate_library(device
  SOURCES device/host_device.cpp device/reference.cpp device/checks.cpp device/self_test.cpp
          sampling/reference.cpp
  USES headgate_weights fmt::fmt)

headgate_library(model SOURCES model/model.cpp USES headgate_device)

foreach(folder checkpoint cpu cuda)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
