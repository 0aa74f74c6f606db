lode_library(server lode_engine lode_web Boost::headers)
