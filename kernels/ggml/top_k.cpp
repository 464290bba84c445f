// A sampler that makes the device find the best logits of all of a pass's rows, in one operation.
//
// libllama's own top-k takes an operation and two copies for each row, and leaves no way to reach the whole
// row afterwards. This one adds its nodes to the graph, tells libllama of no result, and leaves the tensors
// for native/device_logits.py to read.
#include <dlfcn.h>

#include "ggml/abi.h"

namespace paceline {
namespace {

using ggml::Tensor;

// All the slots of a context share one. The tensors are those of the graph that was built last.
struct TopK {
    int64_t count;
    // Unless `n_leading` is 0, only that many leading tokens get logits, and then one more run of tokens.
    int64_t n_leading, later_start, n_later;
    bool is_shortlisted;
    Tensor *logits, *best_tokens, *best_logits;
};

Tensor * (*top_k)(void * arena, Tensor *, int count);
Tensor * (*reshape)(void * arena, Tensor *, int64_t, int64_t, int64_t);
Tensor * (*get_rows)(void * arena, Tensor *, Tensor * indices);
Tensor * (*view)(void * arena, Tensor *, int64_t length, int64_t n_rows, size_t row_bytes, size_t offset);
Tensor * (*multiply)(void * arena, Tensor * weights, Tensor * input);
Tensor * (*concatenate)(void * arena, Tensor *, Tensor *, int dimension);
void (*set_output)(Tensor *);
void (*add_to_graph)(void * graph, Tensor *);

// Replaces the product with the output matrix by products with parts of it.
Tensor * shortlisted(TopK & state, void * arena, Tensor * logits) {
    state.is_shortlisted = state.n_leading && logits->op == ggml::MUL_MAT;
    if (!state.is_shortlisted) return logits;
    logits->flags &= ~ggml::COMPUTE;
    Tensor * weights = logits->src[0];
    const auto product = [&](int64_t first, int64_t count) {
        Tensor * part = view(arena, weights, weights->ne[0], count, weights->nb[1], first * weights->nb[1]);
        return multiply(arena, part, logits->src[1]);
    };
    Tensor * leading = product(0, state.n_leading);
    return state.n_later ? concatenate(arena, leading, product(state.later_start, state.n_later), 0)
                         : leading;
}

// libllama calls this for each row that a pass could have, with a view of a padded copy of the logits.
// When it only wants to count our nodes, it gives a tensor that is no view.
void add_nodes(ggml::Sampler * sampler, void * arena, void * graph, ggml::SamplerData * data) {
    TopK & state = *static_cast<TopK *>(sampler->ctx);
    if (!state.logits) {
        Tensor * all = state.logits =
            data->logits->view_src ? shortlisted(state, arena, data->logits->view_src->src[0]) : data->logits;
        state.best_tokens = top_k(arena, all, state.count);
        state.best_logits =
            get_rows(arena, reshape(arena, all, 1, all->ne[0], all->ne[1]), state.best_tokens);
        set_output(state.best_tokens);
        set_output(state.best_logits);
        add_to_graph(graph, state.best_logits);
    }
    data->logits = nullptr;
}

ggml::SamplerMethods methods = {
    .backend_init = [](ggml::Sampler *, void *, uint32_t) { return true; },
    .backend_apply = add_nodes,
    .backend_reset = [](ggml::Sampler * sampler) { static_cast<TopK *>(sampler->ctx)->logits = nullptr; },
};

}  // namespace

// Returns what `llama_sampler_init` takes, with a `TopK` as its context.
extern "C" __attribute__((visibility("default"))) void * paceline_top_k_methods(void * libllama) {
    const auto find = [&]<class Function>(Function & function, const char * name) {
        function = reinterpret_cast<Function>(dlsym(libllama, name));
    };
    find(top_k, "ggml_top_k");
    find(reshape, "ggml_reshape_3d");
    find(get_rows, "ggml_get_rows");
    find(view, "ggml_view_2d");
    find(multiply, "ggml_mul_mat");
    find(concatenate, "ggml_concat");
    find(set_output, "ggml_set_output");
    find(add_to_graph, "ggml_build_forward_expand");
    return &methods;
}

}  // namespace paceline
