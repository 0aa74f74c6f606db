# The libraries that packages.txt installs, or for Windows those that packaging/windows.sh builds.
if(LODE_PORTABLE)
  set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
  set(OPENSSL_USE_STATIC_LIBS ON)
endif()
# GCC 16's own libraries are newer than those of most systems.
add_link_options(-static-libstdc++ -static-libgcc)

find_package(Threads REQUIRED)
if(WIN32)
  # The CMake files of these would bring Linux's own headers with them.
  foreach(library fmt::fmt-header-only nlohmann_json::nlohmann_json CLI11::CLI11 Boost::headers)
    add_library(${library} INTERFACE IMPORTED)
    target_include_directories(${library} INTERFACE ${LODE_WINDOWS_LIBRARIES}/include)
  endforeach()
  target_link_libraries(Boost::headers INTERFACE ws2_32 mswsock)
  find_library(CURL_LIBRARY curl REQUIRED)
  add_compile_definitions(_WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN NOMINMAX
                          CURL_STATICLIB PCRE2_STATIC UTF8PROC_STATIC)
  # As much stack as on Linux, for which the limits on nesting are chosen.
  add_link_options(-static LINKER:--stack,8388608)
else()
  find_package(fmt 9 REQUIRED)
  find_package(nlohmann_json 3.11 REQUIRED)
  find_package(CLI11 2.1 REQUIRED)
  find_package(Boost 1.81 REQUIRED CONFIG)
  find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
endif()

find_package(PNG 1.6 REQUIRED)
find_package(GIF 5.1 REQUIRED)
find_library(TURBOJPEG_LIBRARY turbojpeg REQUIRED)
find_library(WEBP_LIBRARY webp REQUIRED)
find_library(WEBPDEMUX_LIBRARY webpdemux REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
