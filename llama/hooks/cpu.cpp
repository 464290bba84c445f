// This file is compiled into the CPU back end. See cpu.cmake.
#include "cpu.h"

#include <cstring>

#include "traits.h"

namespace paceline {
namespace {

struct Forwarder : ggml::cpu::extra_buffer_type, ggml::cpu::tensor_traits {
    CpuOperations to;

    explicit Forwarder(const CpuOperations & to) : to(to) {}

    bool supports_op(ggml_backend_dev_t, const ggml_tensor * op) override { return to.takes_weights_of(op); }
    tensor_traits * get_tensor_traits(const ggml_tensor *) override { return this; }
    bool work_size(int n_threads, const ggml_tensor * op, size_t & size) override {
        return to.plan(n_threads, op, size);
    }
    bool compute_forward(ggml_compute_params * thread, ggml_tensor * op) override {
        return to.compute({thread->ith, thread->nth, thread->wdata, thread->threadpool}, op);
    }
};

void install(ggml_backend_buffer_type_t buffers, const CpuOperations & operations) {
    buffers->context = static_cast<ggml::cpu::extra_buffer_type *>(new Forwarder(operations));
    auto & all = ggml_backend_cpu_get_extra_buffer_types();
    all.insert(all.begin(), buffers);
}

void barrier(void * pool) { ggml_barrier(static_cast<ggml_threadpool *>(pool)); }

CpuHook hook = {install, barrier};

}  // namespace
}  // namespace paceline

void * paceline_cpu_hook(const char * name) {
    return std::strcmp(name, paceline::CpuHook::NAME) == 0 ? &paceline::hook : nullptr;
}
