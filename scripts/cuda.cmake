# Included in every build of llama.cpp. It adds our attention to ggml's CUDA back end, which has no seam for one.
# ggml's entry point is compiled under another name, and kernels/cuda/hook.cu takes its own. If ggml renames or
# moves it, the build fails to link.
function(paceline_add_cuda_attention)
  get_target_property(folder ggml-cuda SOURCE_DIR)
  set(hook ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../kernels/cuda/hook.cu)
  target_sources(ggml-cuda PRIVATE ${hook})
  set_source_files_properties(${hook} TARGET_DIRECTORY ggml-cuda PROPERTIES INCLUDE_DIRECTORIES ${folder})
  set_source_files_properties(${folder}/fattn.cu TARGET_DIRECTORY ggml-cuda PROPERTIES
                              COMPILE_DEFINITIONS ggml_cuda_flash_attn_ext=ggml_cuda_own_flash_attn_ext)
endfunction()

if(PROJECT_NAME STREQUAL "ggml" AND GGML_CUDA)
  cmake_language(DEFER CALL paceline_add_cuda_attention)
endif()
