# lode_library(hub lode_text lode_ops OpenSSL::Crypto)
