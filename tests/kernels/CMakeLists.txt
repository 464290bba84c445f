cmake_minimum_required(VERSION 3.21)
project(paceline_kernel_runner LANGUAGES CXX)

add_subdirectory(../../kernels kernels EXCLUDE_FROM_ALL)
add_executable(runner runner.cpp)
target_compile_features(runner PRIVATE cxx_std_20)
target_include_directories(runner PRIVATE ../../kernels)
target_link_libraries(runner PRIVATE kernels pthread)
