# The library lode_web holds the page, and the system's copies of the libraries that the page uses.
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE NEVER)  # a cross build takes the same ones
set(places /usr/share/javascript /usr/share/nodejs)
find_file(LODE_MARKED NAMES marked/marked.min.js PATHS ${places} REQUIRED)
find_file(LODE_DOMPURIFY NAMES dompurify/dist/purify.min.js PATHS ${places} REQUIRED)
find_file(LODE_HIGHLIGHT NAMES highlight.js/highlight.min.js PATHS ${places} REQUIRED)
find_path(LODE_KATEX katex.min.js PATHS ${places} PATH_SUFFIXES katex REQUIRED)

set(type.css "text/css; charset=utf-8")
set(type.html "text/html; charset=utf-8")
set(type.js "text/javascript; charset=utf-8")
set(type.svg "image/svg+xml")
set(type.woff2 "font/woff2")

# embed(FILE PATH) has the server answer GET PATH with the file.
macro(embed file path)
  get_filename_component(extension ${file} LAST_EXT)
  string(MAKE_C_IDENTIFIER lode${path} name)
  string(APPEND embeddings "LODE_EMBED(${name}, \"${file}\")\n")
  string(APPEND entries "      {\"${path}\", \"${type${extension}}\", {${name}, ${name}_end}},\n")
  list(APPEND embedded ${file})
endmacro()

embed(${CMAKE_CURRENT_SOURCE_DIR}/index.html /)
file(GLOB own RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.css *.js *.svg)
foreach(file IN LISTS own)
  embed(${CMAKE_CURRENT_SOURCE_DIR}/${file} /web/${file})
endforeach()

embed(${LODE_MARKED} /web/lib/marked.js)
embed(${LODE_DOMPURIFY} /web/lib/purify.js)
embed(${LODE_HIGHLIGHT} /web/lib/highlight.js)
embed(${LODE_KATEX}/katex.min.js /web/lib/katex.js)
embed(${LODE_KATEX}/katex.min.css /web/lib/katex.css)
file(GLOB fonts RELATIVE ${LODE_KATEX} ${LODE_KATEX}/fonts/*.woff2)
foreach(font IN LISTS fonts)
  embed(${LODE_KATEX}/${font} /web/lib/${font})
endforeach()

configure_file(files.cpp.in files.cpp @ONLY)
set(source ${CMAKE_CURRENT_BINARY_DIR}/files.cpp)
set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${embedded}")
add_library(lode_web STATIC ${source})
target_include_directories(lode_web PUBLIC ${PROJECT_SOURCE_DIR} PRIVATE ${PROJECT_SOURCE_DIR}/src)
