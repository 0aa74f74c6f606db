lode_library(ops lode_formats)
