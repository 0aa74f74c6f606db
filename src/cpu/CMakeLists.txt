lode_library(cpu lode_ops)
