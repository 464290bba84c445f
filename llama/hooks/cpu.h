// This is what the CPU back end and the flat kernels know of each other. See cpu.cmake.
#pragma once

#include "ggml-cpu.h"

namespace paceline {

// One of the threads that compute an op. They all have the same scratch memory.
struct CpuThread {
    int rank, n_threads;
    void * scratch;
    ggml_threadpool * pool;
};

// The back end offers each op to these before it computes the op itself. Each returns false to decline.
struct CpuOperations {
    bool (*takes_weights_of)(const ggml_tensor * op);
    bool (*plan)(int n_threads, const ggml_tensor * op, size_t & scratch_bytes);
    bool (*compute)(const CpuThread &, ggml_tensor * op);
};

struct CpuHook {
    static constexpr char NAME[] = "paceline_cpu_hook";

    // Has libllama try this buffer type first for each weight. Call it once, before any model is loaded.
    void (*install)(ggml_backend_buffer_type_t, const CpuOperations &);
    void (*barrier)(void * pool);
};

}  // namespace paceline
