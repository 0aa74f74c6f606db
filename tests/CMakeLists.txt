find_package(GTest 1.12 REQUIRED)
include(GoogleTest)

# One program for each folder, which mirrors the folder of src/ with the same name.
foreach(folder base formats text ops cpu gpu memory model engine hub server cli)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    add_executable(${folder}_test ${sources})
    target_include_directories(${folder}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_compile_options(${folder}_test PRIVATE -O1)
    target_link_libraries(${folder}_test PRIVATE lode_${folder} GTest::gmock GTest::gtest_main)
    gtest_discover_tests(${folder}_test DISCOVERY_MODE PRE_TEST)
  endif()
endforeach()
