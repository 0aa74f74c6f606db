lode_library(ops lode_formats)

# The plain loops of the host's arithmetic are left to the compiler's vectoriser.
target_compile_options(lode_ops PRIVATE $<$<CONFIG:Release>:-O3>)
