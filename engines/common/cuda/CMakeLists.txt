headgate_library(cuda_loader SOURCES module.cpp USES ${CMAKE_DL_LIBS})
