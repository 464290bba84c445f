# Included in the peer's build, which gets none of our hooks but the one without which it would crash.
set(LLAMA_SOURCE ${CMAKE_SOURCE_DIR})
set(amx_hook ${CMAKE_CURRENT_LIST_DIR}/../llama/hooks/amx.cmake)
cmake_language(DEFER CALL include ${amx_hook})
