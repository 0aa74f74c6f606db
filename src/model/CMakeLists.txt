lode_library(model lode_memory lode_image)
