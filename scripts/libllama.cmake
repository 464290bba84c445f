# Included in libllama's build. The bindings force llama.cpp's common library on and never load it,
# and it takes as long to compile as all the rest.
set(LLAMA_BUILD_COMMON OFF)

include(${CMAKE_CURRENT_LIST_DIR}/ggml.cmake)
