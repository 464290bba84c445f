# GCC 12 declares that `_tile_loadconfig` reads 8 of its 64 bytes, and drops the stores to the rest. ggml then
# crashes in its first AMX mat-mul, so that file keeps its stores.
set(amx_source ${LLAMA_SOURCE}/ggml/src/ggml-cpu/amx/mmq.cpp)
if(NOT EXISTS ${amx_source})
  message(FATAL_ERROR "The hook ${CMAKE_CURRENT_LIST_FILE} no longer applies: there is no ${amx_source}.")
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(${amx_source} DIRECTORY ${LLAMA_SOURCE}/ggml/src
                              PROPERTIES COMPILE_OPTIONS "-fno-tree-dse;-fno-dse")
endif()
