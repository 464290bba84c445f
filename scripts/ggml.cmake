# What Paceline changes in every build of llama.cpp.
foreach(change amx cuda vulkan)
  include(${CMAKE_CURRENT_LIST_DIR}/${change}.cmake)
endforeach()
