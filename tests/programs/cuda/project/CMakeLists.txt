cmake_minimum_required(VERSION 3.18)

project(kernels LANGUAGES CUDA)
add_library(kernels SHARED kernels.cu)
add_executable(kernel_tests kernel_tests.cu)
target_link_libraries(kernel_tests kernels)

# All pass. Each but the first has a bug for one of compute-sanitizer's four tools.
enable_testing()
foreach(name correct overrun race unwritten barrier)
    add_test(NAME ${name} COMMAND kernel_tests ${name})
endforeach()
