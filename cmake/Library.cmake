if(WIN32)
  set(LODE_OTHER_SYSTEM linux)
else()
  set(LODE_OTHER_SYSTEM windows)
endif()

# lode_library(FOLDER LIBRARY...) makes the library lode_FOLDER of every source in the current
# folder, linked with the libraries named.
function(lode_library folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.hpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  # Of the subfolders linux/ and windows/, it leaves out the other system's.
  list(FILTER sources EXCLUDE REGEX "/src/${folder}/${LODE_OTHER_SYSTEM}/")
  add_library(lode_${folder} STATIC ${sources})
  set_target_properties(lode_${folder} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(lode_${folder} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(lode_${folder} PUBLIC ${ARGN})
  # Results must not depend on which products the compiler chooses to fuse.
  target_compile_options(lode_${folder} PUBLIC -ffp-contract=off)
  target_compile_options(lode_${folder} PRIVATE -Wall -Wextra -Wshadow -Wno-unknown-pragmas
                                                $<$<BOOL:${LODE_WERROR}>:-Werror>)
endfunction()
