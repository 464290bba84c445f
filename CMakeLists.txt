# The one build: llama.cpp with our hooks, the flat kernels, and the binding that Python imports.
cmake_minimum_required(VERSION 3.25)
project(paceline LANGUAGES C CXX)

option(PACELINE_PORTABLE "Build for any CPU of this kind, and only for the GPUs that are named" OFF)
option(PACELINE_LLAMA_SERVER "Build llama-server in our place, from llama.cpp without our hooks" OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON) # for `make lint-cpp`

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
find_package(Python 3.11 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_Development.Module_FOUND)
  message(FATAL_ERROR "Python's headers were not found. Install them: 'apt install python3-dev' or "
                      "'dnf install python3-devel'.")
endif()

# Every library finds the others beside itself, whichever llama.cpp is on LD_LIBRARY_PATH.
set(NATIVE_FOLDER paceline/native)
if(APPLE)
  set(CMAKE_INSTALL_RPATH @loader_path)
else()
  set(CMAKE_INSTALL_RPATH $ORIGIN)
  add_link_options("$<$<PLATFORM_ID:Linux>:$<HOST_LINK:LINKER:--disable-new-dtags>>")
endif()
if(NOT PACELINE_PORTABLE)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON) # for a GPU's toolkit
endif()

add_subdirectory(llama)
if(NOT PACELINE_LLAMA_SERVER)
  add_subdirectory(kernels)
  add_subdirectory(binding)
endif()
