include(${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake)

lode_library(gpu lode_ops)
lode_embed_kernels(lode_gpu)
