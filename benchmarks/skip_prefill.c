// Preloaded into any server on libllama, this skips the arithmetic of wide passes. A deep context then fills
// in seconds, with zeros, which cost as much to attend over as real keys do. It is for twins alone.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

enum { WIDE = 128 };  // rows

// libllama may have been loaded privately, so ggml's functions are found through it.
#define GGML(result, name, ...) ((result (*)(__VA_ARGS__))dlsym(libllama, name))

int ggml_backend_sched_graph_compute_async(void * scheduler, void * graph) {
    Dl_info caller;
    dladdr(__builtin_return_address(0), &caller);
    void * libllama = dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    for (int i = 0; i < GGML(int, "ggml_graph_n_nodes", void *)(graph); i++) {
        void * node = GGML(void *, "ggml_graph_node", void *, int)(graph, i);
        if (strcmp(GGML(const char *, "ggml_op_desc", void *)(node), "MUL_MAT")) continue;
        if (GGML(int64_t, "ggml_nrows", void *)(node) >= WIDE) return 0;
        break;
    }
    return GGML(int, "ggml_backend_sched_graph_compute_async", void *, void *)(scheduler, graph);
}
