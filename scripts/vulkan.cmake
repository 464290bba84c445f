# Included in every build of llama.cpp. With old Vulkan headers it would fail only after minutes of compiling shaders.
if(PROJECT_NAME STREQUAL "ggml" AND GGML_VULKAN)
  find_package(Vulkan REQUIRED)
  file(STRINGS ${Vulkan_INCLUDE_DIR}/vulkan/vulkan_core.h has_layer_settings REGEX "define VK_EXT_layer_settings ")
  if(NOT has_layer_settings)
    message(FATAL_ERROR "The Vulkan headers in ${Vulkan_INCLUDE_DIR} are too old: ggml needs 1.3.272 or later. "
                        "Add -DVulkan_INCLUDE_DIR=... to CMAKE_ARGS, as docs/installing.md describes.")
  endif()
endif()
