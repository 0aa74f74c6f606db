lode_library(cli lode_server lode_hub CLI11::CLI11)

# These files take no time to run, but optimising their header-only libraries does. Not -O0:
# the linker would take their copies of shared templates, such as std::string's, for all code.
set_source_files_properties(parser.cpp config_file.cpp bench_report.cpp remote.cpp connect.cpp
  connect/json_editor.cpp monitor.cpp strata_config.cpp PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(parser.cpp PROPERTIES
  COMPILE_DEFINITIONS LODE_VERSION="${PROJECT_VERSION}")

add_executable(lode main.cpp)
target_link_libraries(lode PRIVATE lode_cli)
