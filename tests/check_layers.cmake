# Fails if a file under SOURCE includes a header of a folder that comes later in FOLDERS, or reaches
# one by a relative path. The linker cannot tell, since a header may need no library.
cmake_minimum_required(VERSION 4.4)

string(REPLACE "," ";" folders ${FOLDERS})
set(forbidden ${folders} "\\.\\.")
foreach(folder IN LISTS folders)
  list(POP_FRONT forbidden)
  list(JOIN forbidden "|" pattern)
  file(GLOB_RECURSE files ${SOURCE}/${folder}/*)
  foreach(file IN LISTS files)
    file(STRINGS ${file} lines REGEX "^#include \"(${pattern})/")
    if(lines)
      message(SEND_ERROR "${file} may include only the folders up to ${folder}/, but has ${lines}")
    endif()
  endforeach()
endforeach()
