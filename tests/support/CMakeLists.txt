add_library(lode_test_support STATIC folders.cpp oracle.cpp packs.cpp random.cpp tiny_model.cpp
                                     tiny_tokenizer.cpp tiny_tower.cpp tiny_weights.cpp
                                     tolerance.cpp)
target_include_directories(lode_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(lode_test_support PUBLIC lode_formats PNG::PNG GTest::gtest)
set_source_files_properties(folders.cpp PROPERTIES
  COMPILE_DEFINITIONS LODE_TEST_DATA_FOLDER="${PROJECT_SOURCE_DIR}/tests/data")

add_executable(write_tiny_model write_tiny_model.cpp)
target_link_libraries(write_tiny_model PRIVATE lode_test_support)

add_executable(decode_image decode_image.cpp)
target_link_libraries(decode_image PRIVATE lode_image)
