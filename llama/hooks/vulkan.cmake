# Past 8 rows, Vulkan leaves its vector kernels for ones that suit prefills, and many cards then lose speed. A product of
# 9 to 16 rows can be two of the vector kind, and that is switched on card by card.
if(GGML_VULKAN)
  insert_into(ggml/src/ggml-vulkan/ggml-vulkan.cpp
              TARGETS ggml-vulkan
              AFTER "void ggml_vk_mul_mat(_id)?\\([^)]*\\) {" TIMES 2
              TEXT "bool paceline_vulkan_multiply(ggml_backend_vk_context *, vk_context &, const ggml_tensor *); if (paceline_vulkan_multiply(ctx, subctx, cgraph->nodes[node_idx])) return;"
              CALLS ${CMAKE_CURRENT_LIST_DIR}/vulkan.cpp)
  insert_into(ggml/src/ggml-vulkan/ggml-vulkan.cpp
              TARGETS ggml-vulkan
              AFTER "ggml_backend_vk_reg_get_proc_address\\([^)]*\\) {" TIMES 1
              TEXT "void * paceline_gpu_hook(const char *); if (void * ours = paceline_gpu_hook(name)) return ours;"
              CALLS ${CMAKE_CURRENT_LIST_DIR}/vulkan.cpp)
endif()
