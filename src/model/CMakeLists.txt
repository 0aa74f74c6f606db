lode_library(model lode_memory)
