# The options of the peer's build, for `cmake -C`. They keep llama.cpp's defaults (native CPU, OpenMP,
# repacking), and turn off its downloads and warnings.
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
set(CMAKE_CXX_FLAGS -w CACHE STRING "")
set(CMAKE_PROJECT_ggml_INCLUDE ${CMAKE_CURRENT_LIST_DIR}/llama-server-amx.cmake CACHE FILEPATH "")
set(GGML_NATIVE ON CACHE BOOL "")
foreach(option BUILD_TESTS BUILD_EXAMPLES BUILD_APP USE_PREBUILT_UI OPENSSL)
  set(LLAMA_${option} OFF CACHE BOOL "")
endforeach()
