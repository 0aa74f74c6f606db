lode_library(engine lode_model lode_text lode_cpu lode_gpu)
