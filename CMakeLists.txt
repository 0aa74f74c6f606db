cmake_minimum_required(VERSION 4.4)
project(lode VERSION 0.1.0 LANGUAGES CXX)

# The cross compiler for Windows may be one release behind: see docs/install.md.
if(NOT CMAKE_CROSSCOMPILING AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU"
   AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "Lode needs GCC 16 or later, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}. "
                      "Name a newer one in CXX, and delete ${PROJECT_BINARY_DIR}.")
endif()

option(LODE_TESTS "Build the tests" ON)
option(LODE_WERROR "Treat warnings in src/ as errors" OFF)
option(LODE_PORTABLE "Link everything but the C library statically" OFF)
set(LODE_CUDA_ARCHS "" CACHE STRING "Compute capabilities to compile GPU kernels for, such as 86;90")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)  # there are none
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/Dependencies.cmake)
include(cmake/Library.cmake)

add_subdirectory(web)

# A folder calls only those before it.
set(LODE_FOLDERS base formats image text ops cpu gpu memory model engine hub server cli)
foreach(folder IN LISTS LODE_FOLDERS)
  add_subdirectory(src/${folder})
endforeach()

add_subdirectory(bench)
add_subdirectory(packaging)

if(LODE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
