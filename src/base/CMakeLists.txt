lode_library(base Threads::Threads OpenSSL::Crypto ${CMAKE_DL_LIBS})

# fmt is compiled once, in fmt.cpp: Debian ships no static library, and the header-only form
# doubles the compile time of every file.
target_include_directories(lode_base SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
