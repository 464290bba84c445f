cmake_minimum_required(VERSION 3.21)
project(paceline_kernels LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(.)

# Every fused multiply-add is written out, so that a row's rounding cannot depend on how the
# compiler treated the loop for its batch width.
add_compile_options(-Wall -Wextra -ffp-contract=off)
# GCC 12 raises these inside its own AVX-512 headers.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set(default_isas avx2 avx512vnni)
endif()
set(PACELINE_ISAS "${default_isas}" CACHE STRING "Instruction sets to build, oldest first; may be empty")

set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512vnni_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
    CACHE STRING "Compiler flags for AVX-512 VNNI")

add_library(paceline_kernels MODULE dispatch.cpp ggml/hook.cpp)
target_link_libraries(paceline_kernels PRIVATE ${CMAKE_DL_LIBS})

# The same sources are compiled once for each instruction set. The linker keeps the first copy of
# an inline function that they share, so the oldest set must come first.
foreach(isa ${PACELINE_ISAS})
  add_library(${isa} OBJECT attention.cpp matmul.cpp)
  target_compile_options(${isa} PRIVATE ${${isa}_flags})
  target_compile_definitions(${isa} PRIVATE ISA=${isa} ISA_HEADER="isa/${isa}.h")
  target_compile_definitions(paceline_kernels PRIVATE HAVE_${isa})
  target_link_libraries(paceline_kernels PRIVATE ${isa})
endforeach()

install(TARGETS paceline_kernels DESTINATION paceline/native)
