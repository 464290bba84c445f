# Our attention for a quantised cache stands in front of ggml's, and is switched on card by card.
if(GGML_CUDA)
  insert_into(ggml/src/ggml-cuda/fattn.cu
              TARGETS ggml-cuda
              AFTER "void ggml_cuda_flash_attn_ext\\([^)]*\\) {" TIMES 1
              TEXT "bool paceline_cuda_attend(ggml_backend_cuda_context &, ggml_tensor *); if (paceline_cuda_attend(ctx, dst)) return;"
              CALLS ${CMAKE_CURRENT_LIST_DIR}/cuda.cu)
  insert_into(ggml/src/ggml-cuda/ggml-cuda.cu
              TARGETS ggml-cuda
              AFTER "ggml_backend_cuda_reg_get_proc_address\\([^)]*\\) {" TIMES 1
              TEXT "void * paceline_gpu_hook(const char *); if (void * ours = paceline_gpu_hook(name)) return ours;"
              CALLS ${CMAKE_CURRENT_LIST_DIR}/cuda.cu)
endif()
