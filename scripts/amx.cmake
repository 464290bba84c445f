# Included in every build of llama.cpp. GCC 12 declares that `_tile_loadconfig` reads 8 of its 64 bytes, and
# drops the stores to the rest. ggml then crashes in its first AMX mat-mul, so that file keeps its stores.
if(PROJECT_NAME STREQUAL "ggml" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  cmake_language(DEFER CALL set_source_files_properties src/ggml-cpu/amx/mmq.cpp DIRECTORY src
                 PROPERTIES COMPILE_OPTIONS "-fno-tree-dse;-fno-dse")
endif()
