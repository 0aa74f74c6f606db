lode_library(memory lode_ops lode_cpu lode_gpu)
