lode_library(hub lode_formats)
