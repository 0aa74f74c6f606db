# The product's own kernels, compiled for the CPU. They register themselves, so this is no archive.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/gpu/kernels/*.cu)
set_source_files_properties(${kernels} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/simt.hpp;-O1;-fno-strict-aliasing")
set_source_files_properties(simt.cpp PROPERTIES COMPILE_OPTIONS -O3)
add_library(lode_emulator OBJECT driver.cpp machine.cpp simt.cpp ${kernels})
target_include_directories(lode_emulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(lode_emulator PUBLIC lode_gpu)
