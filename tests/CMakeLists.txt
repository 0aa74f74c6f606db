find_package(GTest 1.12 REQUIRED)
include(GoogleTest)

add_subdirectory(support)
add_subdirectory(gpu/emulator)
add_subdirectory(fuzz)

# One program for each folder, which mirrors the folder of src/ with the same name.
foreach(folder IN LISTS LODE_FOLDERS)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    add_executable(${folder}_test ${sources})
    target_compile_options(${folder}_test PRIVATE -O1)
    target_link_libraries(${folder}_test PRIVATE lode_${folder} lode_test_support GTest::gmock
                                                 GTest::gtest_main)
    gtest_discover_tests(${folder}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
  endif()
endforeach()

# A backend is tested through the forward pass.
target_link_libraries(cpu_test PRIVATE lode_model)
target_link_libraries(gpu_test PRIVATE lode_engine lode_emulator)
target_link_libraries(server_test PRIVATE lode_emulator)

list(JOIN LODE_FOLDERS "," folders)
add_test(NAME Layers.IncludeOnlyThoseAbove
         COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}/src -DFOLDERS=${folders}
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/check_layers.cmake)
