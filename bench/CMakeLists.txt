# Built only when named: cmake --build build --target cpu_experts
add_executable(cpu_experts EXCLUDE_FROM_ALL cpu_experts.cpp)
target_link_libraries(cpu_experts PRIVATE lode_cpu)
