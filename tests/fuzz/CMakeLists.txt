add_library(lode_fuzz_targets STATIC files.cpp requests.cpp target.cpp text.cpp)
target_compile_options(lode_fuzz_targets PRIVATE -O1)
target_link_libraries(lode_fuzz_targets PUBLIC lode_server lode_test_support)

add_executable(fuzz_test fuzz_test.cpp)
target_link_libraries(fuzz_test PRIVATE lode_fuzz_targets GTest::gtest_main)
gtest_discover_tests(fuzz_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

# Only the preset `fuzz` has the compiler for this.
add_executable(fuzz EXCLUDE_FROM_ALL libfuzzer.cpp)
target_link_libraries(fuzz PRIVATE lode_fuzz_targets -fsanitize=fuzzer)
