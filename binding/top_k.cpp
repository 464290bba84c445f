// A sampler that makes the device find the best logits of all of a pass's rows, in one operation.
//
// libllama's own top-k takes an operation and two copies for each row, and leaves no way to reach the whole
// row afterwards. This one adds its nodes to the graph, tells libllama of no result, and leaves the tensors
// for native/device_logits.py to read.
#include "binding.h"

namespace paceline::binding {
namespace {

using Tensor = ggml_tensor;

// All the slots of a context share one. The tensors are those of the graph that was built last.
struct TopK {
    int64_t count = 0;
    // Unless `n_leading` is 0, only that many leading tokens get logits, and then one more run of tokens.
    int64_t n_leading = 0, later_start = 0, n_later = 0;
    bool is_shortlisted = false;
    Tensor *logits = nullptr, *best_tokens = nullptr, *best_logits = nullptr;
    std::vector<std::shared_ptr<llama_sampler>> chains;
};

// Replaces the product with the output matrix by products with parts of it.
Tensor * shortlisted(TopK & state, ggml_context * arena, Tensor * logits) {
    state.is_shortlisted = state.n_leading && logits->op == GGML_OP_MUL_MAT;
    if (!state.is_shortlisted) return logits;
    logits->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
    Tensor * weights = logits->src[0];
    const auto product = [&](int64_t first, int64_t count) {
        Tensor * part =
            ggml_view_2d(arena, weights, weights->ne[0], count, weights->nb[1], first * weights->nb[1]);
        return ggml_mul_mat(arena, part, logits->src[1]);
    };
    Tensor * leading = product(0, state.n_leading);
    return state.n_later ? ggml_concat(arena, leading, product(state.later_start, state.n_later), 0)
                         : leading;
}

// libllama calls this for each row that a pass could have, with a view of a padded copy of the logits.
// When it only wants to count our nodes, it gives a tensor that is no view.
void add_nodes(llama_sampler * sampler, ggml_context * arena, ggml_cgraph * graph,
               llama_sampler_data * data) {
    TopK & state = *static_cast<TopK *>(sampler->ctx);
    if (!state.logits) {
        Tensor * all = state.logits =
            data->logits->view_src ? shortlisted(state, arena, data->logits->view_src->src[0]) : data->logits;
        state.best_tokens = ggml_top_k(arena, all, state.count);
        state.best_logits =
            ggml_get_rows(arena, ggml_reshape_3d(arena, all, 1, all->ne[0], all->ne[1]), state.best_tokens);
        ggml_set_output(state.best_tokens);
        ggml_set_output(state.best_logits);
        ggml_build_forward_expand(graph, state.best_logits);
    }
    data->logits = nullptr;
}

// Returns whether libllama took it. It refuses a model that is split by tensor.
bool attach(TopK & state, llama_context * context, int n_slots) {
    static llama_sampler_i methods = {};
    methods.backend_init = [](llama_sampler *, ggml_backend_buffer_type_t, uint32_t) { return true; };
    methods.backend_apply = add_nodes;
    methods.backend_reset = [](llama_sampler * sampler) {
        static_cast<TopK *>(sampler->ctx)->logits = nullptr;
    };
    for (int slot = 0; slot < n_slots; slot++) {
        llama_sampler * chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
        state.chains.emplace_back(chain, llama_sampler_free);
        llama_sampler_chain_add(chain, llama_sampler_init(&methods, &state));
        if (!llama_set_sampler(context, slot, chain)) return false;
    }
    return true;
}

}  // namespace

void add_top_k(nb::module_ & module) {
    nb::class_<TopK>(module, "TopK", "It must outlive the context that it is attached to.")
        .def(nb::init<>())
        .def("attach", attach, WithoutGil())
        .def_rw("count", &TopK::count)
        .def_rw("n_leading", &TopK::n_leading)
        .def_rw("later_start", &TopK::later_start)
        .def_rw("n_later", &TopK::n_later)
        .def_ro("is_shortlisted", &TopK::is_shortlisted)
        .def_ro("logits", &TopK::logits, BORROWED)
        .def_ro("best_tokens", &TopK::best_tokens, BORROWED)
        .def_ro("best_logits", &TopK::best_logits, BORROWED);
}

}  // namespace paceline::binding
