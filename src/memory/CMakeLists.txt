lode_library(memory lode_ops)
