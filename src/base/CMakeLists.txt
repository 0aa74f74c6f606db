lode_library(base Threads::Threads)

if(WIN32)
  target_link_libraries(lode_base PRIVATE ${CURL_LIBRARY} bcrypt crypt32 setupapi ws2_32)

  set(do_in _ZNKSt7codecvtIwciE5do_inERiPKcS3_RS3_PwS5_RS5_)  # which windows/paths.cpp replaces
  set_source_files_properties(windows/paths.cpp PROPERTIES COMPILE_DEFINITIONS LODE_DO_IN="${do_in}")
  target_link_options(lode_base INTERFACE LINKER:--wrap=${do_in})
else()
  target_link_libraries(lode_base PRIVATE OpenSSL::Crypto ${CMAKE_DL_LIBS})
endif()

# fmt is compiled once, in fmt.cpp: Debian ships no static library, and the header-only form
# doubles the compile time of every file.
target_include_directories(lode_base SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
