cmake_minimum_required(VERSION 3.21)
project(paceline_kernels LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(. ${CMAKE_CURRENT_BINARY_DIR})

# Every fused multiply-add is written out, so that a row's rounding cannot depend on how the
# compiler treated the loop for its batch width.
add_compile_options(-Wall -Wextra -ffp-contract=off)
# GCC 12 raises these inside its own AVX-512 headers.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")

set(avx2_flags -mavx2 -mfma -mf16c)
set(avxvnni_flags ${avx2_flags} -mavxvnni)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(avx512vnni_flags ${avx512_flags} -mavx512vnni)
set(amx_flags ${avx512vnni_flags})
set(neon_flags -march=armv8.2-a+dotprod)
set(i8mm_flags -march=armv8.2-a+dotprod+i8mm)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set(default_isas avx2 avxvnni avx512 avx512vnni)
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-mavxvnni knows_avxvnni)
  if(NOT knows_avxvnni)
    list(REMOVE_ITEM default_isas avxvnni)
  elseif(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    list(APPEND default_isas amx) # Assemblers learned it before AVX-VNNI.
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(default_isas neon)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    list(APPEND default_isas i8mm)
  endif()
endif()
set(PACELINE_ISAS "${default_isas}" CACHE STRING "Instruction sets to build, oldest first; may be empty")

find_package(Python REQUIRED COMPONENTS Interpreter)
add_custom_command(OUTPUT codebooks.h DEPENDS codebooks.py
                   COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/codebooks.py codebooks.h)
add_custom_target(codebooks DEPENDS codebooks.h)

# The same sources are compiled once for each instruction set. The linker keeps the first copy of
# an inline function that they share, so the oldest set must come first.
add_library(kernels STATIC dispatch.cpp)
foreach(isa ${PACELINE_ISAS})
  add_library(${isa} OBJECT attention/attention.cpp matmul/matmul.cpp activation.cpp
                            delta_net/layer.cpp delta_net/recurrence.cpp)
  add_dependencies(${isa} codebooks)
  target_compile_options(${isa} PRIVATE ${${isa}_flags})
  target_compile_definitions(${isa} PRIVATE ISA=${isa} ISA_HEADER="isa/${isa}.h")
  target_compile_definitions(kernels PRIVATE HAVE_${isa})
  target_sources(kernels PRIVATE $<TARGET_OBJECTS:${isa}>)
endforeach()
