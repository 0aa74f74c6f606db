lode_library(text lode_formats ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})
