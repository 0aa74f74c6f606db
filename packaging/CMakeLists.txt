# What `cmake --install` lays out, and `cpack` makes into a .deb and an archive, or a zip.
if(WIN32)
  set(CMAKE_INSTALL_BINDIR .)
  set(CMAKE_INSTALL_DOCDIR docs)
  target_sources(lode PRIVATE windows/lode.rc)
  set_source_files_properties(windows/lode.rc TARGET_DIRECTORY lode PROPERTIES
    OBJECT_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/windows/lode.manifest)
else()
  include(GNUInstallDirs)
  install(FILES lode.service DESTINATION lib/systemd/user)
endif()

install(TARGETS lode)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC RENAME copyright)

# The licences of what is inside the program. One file of each library leads to its package.
# GCC's runtime libraries ask for no notice.
set(embedded ${LODE_MARKED} ${LODE_DOMPURIFY} ${LODE_HIGHLIGHT} ${LODE_KATEX}/katex.min.js
             ${LODE_KATEX}/fonts/KaTeX_Main-Regular.woff2)
foreach(header boost/version.hpp CLI/CLI.hpp fmt/format.h nlohmann/json.hpp)
  unset(path)
  find_file(path ${header} NO_CACHE)
  list(APPEND embedded ${path})
endforeach()
if(LODE_PORTABLE)
  list(APPEND embedded ${OPENSSL_CRYPTO_LIBRARY} ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY}
       ${PNG_LIBRARY} ${ZLIB_LIBRARY} ${TURBOJPEG_LIBRARY} ${WEBP_LIBRARY} ${GIF_LIBRARY})
endif()
if(WIN32)
  file(GLOB notices ${LODE_WINDOWS_LIBRARIES}/licences/*)
endif()
configure_file(licences.cmake.in licences.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/licences.cmake)

# The IQ types' grids have theirs at the top of their source.
file(READ ${PROJECT_SOURCE_DIR}/src/formats/grids.inc notice)
string(REGEX MATCH "// MIT License\n(//[^\n]*\n)+" notice "${notice}")
string(REGEX REPLACE "// ?" "" notice "${notice}")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/ggml "${notice}")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ggml DESTINATION ${CMAKE_INSTALL_DOCDIR}/licences)

# So has Gyro's codebook, but for the licence's text.
file(READ ${PROJECT_SOURCE_DIR}/src/formats/gyro_codebook.inc notice)
string(REGEX MATCH "(//[^\n]*\n)+" notice "${notice}")
string(REGEX REPLACE "(^|\n)// ?" "\\1" notice "${notice}")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/gyro "${notice}")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gyro ${PROJECT_SOURCE_DIR}/src/formats/Apache-2.0.txt
        DESTINATION ${CMAKE_INSTALL_DOCDIR}/licences)

if(WIN32)
  set(CPACK_GENERATOR ZIP)
  set(CPACK_PACKAGE_FILE_NAME lode-${PROJECT_VERSION}-windows-x64)
else()
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_FILE_NAME lode-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
endif()
set(CPACK_PACKAGE_CONTACT "The Lode project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference engine and server for language models on one PC")
set(CPACK_PACKAGE_DESCRIPTION "Lode runs Qwen3.8-Flash-Next and its relatives on an NVIDIA card or the CPU.
It serves OpenAI's and Anthropic's APIs, and a web page to chat in.")
set(CPACK_STRIP_FILES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# libcurl is loaded for the first download, so dpkg-shlibdeps does not see it.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libcurl4 | libcurl4t64, ca-certificates")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libedit2)  # for the chat in the terminal
include(CPack)
