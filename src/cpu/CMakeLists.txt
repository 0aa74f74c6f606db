lode_library(cpu lode_ops)
target_compile_options(lode_cpu PRIVATE $<$<CONFIG:Release>:-O3>)

# The library holds kernels/ at the plain level. The same sources are compiled once more for each
# other level.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cpp)
  foreach(level AVX2 AVX_VNNI AVX512)
    string(TOLOWER lode_cpu_${level} target)
    add_library(${target} OBJECT ${kernels})
    target_link_libraries(${target} PRIVATE lode_ops)
    target_compile_definitions(${target} PRIVATE LODE_${level})
    target_compile_options(${target} PRIVATE $<TARGET_PROPERTY:lode_cpu,COMPILE_OPTIONS>)
    target_sources(lode_cpu PRIVATE $<TARGET_OBJECTS:${target}>)
  endforeach()
endif()
