headgate_library(weights SOURCES weights/source.cpp model/spec.cpp)

foreach(folder checkpoint cuda)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
