lode_library(gpu lode_ops)
