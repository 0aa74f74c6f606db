lode_library(base Threads::Threads)

if(WIN32)
  target_link_libraries(lode_base PRIVATE ${CURL_LIBRARY} bcrypt crypt32 setupapi ws2_32)
else()
  target_link_libraries(lode_base PRIVATE OpenSSL::Crypto ${CMAKE_DL_LIBS})
endif()

# fmt is compiled once, in fmt.cpp: Debian ships no static library, and the header-only form
# doubles the compile time of every file. GCC's std::format adds six seconds to each, as C++23.
target_include_directories(lode_base SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
