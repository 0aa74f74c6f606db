lode_library(server lode_engine Boost::headers OpenSSL::Crypto)
