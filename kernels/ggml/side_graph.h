// Small graphs of our own, which run on one of a context's back ends in order with its passes.
#pragma once

#include "ggml-cpp.h"
#include "ggml/adapter.h"
#include "llama-context.h"
#include "llama-model.h"

namespace paceline {

using BytesByType = std::vector<std::pair<ggml_backend_buffer_type_t, size_t>>;

// Returns the back end that computes on this type of buffer. The CPU's is the last, and may have no device.
inline ggml_backend_t back_end_of(const llama_context * context, ggml_backend_buffer_type_t buffers) {
    const ggml_backend_sched_t scheduler = context->get_sched();
    int index = 0;
    while (index + 1 < ggml_backend_sched_get_n_backends(scheduler) &&
           ggml_backend_sched_get_backend(scheduler, index)->device != buffers->device)
        index++;
    return ggml_backend_sched_get_backend(scheduler, index);
}

// Memory of ours on a back end. Its tensors are counted first, and then placed one after another.
struct Workspace {
    static constexpr size_t ALIGNMENT = 256;  // No back end needs more.

    size_t size = 0, n_used = 0;
    ggml_backend_buffer_ptr buffer;

    void count(size_t n_bytes) { size += GGML_PAD(n_bytes, ALIGNMENT); }

    void allocate(ggml_backend_t back_end) {
        if (size) buffer.reset(ggml_backend_alloc_buffer(back_end, size));
        if (size && !buffer) throw std::bad_alloc();
    }

    Tensor * place(Tensor * tensor) {
        tensor->buffer = buffer.get();
        tensor->data = static_cast<char *>(ggml_backend_buffer_get_base(buffer.get())) + n_used;
        n_used += GGML_PAD(ggml_nbytes(tensor), ALIGNMENT);
        GGML_ASSERT(n_used <= size);
        return tensor;
    }

    // Its memory is used again by the next tensor.
    Tensor * place_briefly(Tensor * tensor) {
        const size_t n_before = n_used;
        place(tensor), n_used = n_before;
        return tensor;
    }
};

// Describes a tensor's memory in a way that outlasts its graph. That memory must have been placed.
inline Tensor detached(Tensor * tensor) {
    Tensor leaf = {};
    leaf.type = tensor->type, leaf.buffer = root_of(tensor)->buffer;
    leaf.data = static_cast<char *>(root_of(tensor)->data) + tensor->view_offs;
    std::copy_n(tensor->ne, 4, leaf.ne), std::copy_n(tensor->nb, 4, leaf.nb);
    return leaf;
}

class SideGraph {
public:
    SideGraph(ggml_backend_t back_end, size_t most_tensors)
        : back_end(back_end),
          tensors(ggml_init(
              {most_tensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(most_tensors, false),
               nullptr, true})),
          graph(ggml_new_graph_custom(*this, most_tensors, false)) {}

    // A back end may look at the tensors of a graph until it has finished with it.
    ~SideGraph() { ggml_backend_synchronize(back_end); }

    operator ggml_context *() const { return tensors.get(); }

    Tensor * leaf(const Tensor & described) {
        return &(*ggml_new_tensor_1d(*this, GGML_TYPE_F32, 1) = described);
    }

    // Every op that leads to the result must have been placed, unless it is a view.
    void add(Tensor * result) {
        const int n_before = ggml_graph_n_nodes(graph);
        ggml_build_forward_expand(graph, result);
        for (int index = n_before; index < ggml_graph_n_nodes(graph); index++) {
            if (Tensor * op = ggml_graph_node(graph, index); op->view_src) ggml_backend_view_init(op);
        }
    }

    // The values must not change before the graph has run.
    void fill(Tensor * input, const void * values) {
        ggml_backend_tensor_set_async(back_end, input, values, 0, ggml_nbytes(input));
    }

    void launch() { GGML_ASSERT(ggml_backend_graph_compute_async(back_end, graph) == GGML_STATUS_SUCCESS); }

private:
    const ggml_backend_t back_end;
    const ggml_context_ptr tensors;
    ggml_cgraph * const graph;
};

}  // namespace paceline
