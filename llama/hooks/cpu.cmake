# The flat kernels run on the CPU back end's threads, in place of its operations. What that takes is internal to the
# back end, which is loaded at run time, so it hands it out with its other functions.
insert_into(ggml/src/ggml-cpu/ggml-cpu.cpp
            TARGETS ${CPU_BACK_ENDS}
            AFTER "ggml_backend_cpu_get_proc_address\\([^)]*\\) {" TIMES 1
            TEXT "void * paceline_cpu_hook(const char *); if (void * ours = paceline_cpu_hook(name)) return ours;"
            CALLS ${CMAKE_CURRENT_LIST_DIR}/cpu.cpp)
