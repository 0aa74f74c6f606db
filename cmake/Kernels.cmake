# lode_embed_kernels(TARGET) compiles each kernels/*.cu to a fat binary for LODE_CUDA_ARCHS, and adds
# them to the target as the data that gpu/modules.hpp declares. Host code never meets nvcc.
function(lode_embed_kernels target)
  set(capabilities ${LODE_CUDA_ARCHS})
  list(SORT capabilities COMPARE NATURAL)
  list(FILTER capabilities EXCLUDE REGEX "^[1-7][0-9]$")  # the kernels need 80 or more
  set(toolkit 0)
  if(capabilities)
    find_program(LODE_NVCC nvcc HINTS /usr/local/cuda/bin REQUIRED)
    file(GLOB sources CONFIGURE_DEPENDS kernels/*.cu)
    execute_process(COMMAND ${LODE_NVCC} --version OUTPUT_VARIABLE version COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX REPLACE ".*release ([0-9]+).*" "\\1" toolkit "${version}")
  endif()

  # C++20 is the newest that CUDA 12 knows, and drivers before 580 take no later toolkit's code.
  set(flags -std=c++20 -fmad=false --expt-relaxed-constexpr -I${PROJECT_SOURCE_DIR}/src)
  if(LODE_WERROR)
    list(APPEND flags -Werror all-warnings)
  endif()
  list(JOIN flags " " common)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/kernel_flags "${common}")  # for .ci/run
  foreach(capability ${capabilities})
    list(APPEND flags -gencode arch=compute_${capability},code=sm_${capability})
  endforeach()

  foreach(source ${sources})
    cmake_path(GET source STEM name)
    set(image ${CMAKE_CURRENT_BINARY_DIR}/${name}.fatbin)
    add_custom_command(
      OUTPUT ${image}
      COMMAND ${LODE_NVCC} ${flags} -fatbin -Xfatbin -compress-all -MD -MF ${image}.d -o ${image} ${source}
      DEPENDS ${source}
      DEPFILE ${image}.d
      COMMENT "Compiling the kernels of ${name}.cu")
    list(APPEND images ${image})
    string(APPEND embeddings "LODE_EMBED(lode_module_${name}, \"${image}\")\n")
    string(APPEND modules "std::as_bytes(std::span(lode_module_${name}, lode_module_${name}_end)), ")
  endforeach()

  list(JOIN capabilities ", " capabilities)
  configure_file(modules.cpp.in modules.cpp @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/modules.cpp ${images})
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/modules.cpp PROPERTIES OBJECT_DEPENDS "${images}")
endfunction()
