// This is the form that libllama gives a delta-net layer of Qwen's, as far as the replay relies on it.
#pragma once

#include <span>
#include <string_view>

#include "ggml/adapter.h"

namespace paceline {

// These are the ops and tensors behind one recurrence. Each is null from the first that is not as expected.
struct DeltaNodes {
    Tensor *activation, *convolution, *joined, *windows, *states;

    explicit DeltaNodes(const Tensor * op)
        : activation(source(op, 2, GGML_OP_UNARY)),
          convolution(source(activation, 0, GGML_OP_SSM_CONV)),
          joined(source(convolution, 0, GGML_OP_CONCAT)),
          windows(source(joined, 0, GGML_OP_GET_ROWS)),
          states(source(op, 5, GGML_OP_GET_ROWS)) {}

    Tensor * inputs() const { return joined->src[1]; }   // They are transposed.
    Tensor * sources() const { return states->src[1]; }  // For each cell in use, the cell that it comes from.
    Tensor * window_cache() const { return root_of(windows->src[0]); }
    Tensor * state_cache() const { return root_of(states->src[0]); }

    static bool is_known(const Tensor * op) {
        const DeltaNodes nodes(op);
        const auto is_scaled_norm = [&](int index) {
            return source(source(source(op, index, GGML_OP_SCALE), 0, GGML_OP_RMS_NORM), 0, GGML_OP_UNARY) ==
                   nodes.activation;
        };
        return nodes.windows && nodes.states && is_scaled_norm(0) && is_scaled_norm(1) && !op->src[6] &&
               !op->src[7] && ggml_get_unary_op(nodes.activation) == GGML_UNARY_OP_SILU &&
               op->src[3]->ne[0] == 1 && nodes.convolution->src[1]->ne[0] == DeltaLayer::N_TAPS &&
               nodes.convolution->src[1]->type == GGML_TYPE_F32 && op->src[2]->ne[0] == op->src[1]->ne[0] &&
               op->src[2]->ne[0] % 32 == 0 && op->src[2]->ne[0] <= DeltaLayer::MAX_SIZE &&
               nodes.window_cache()->type == GGML_TYPE_F32 && nodes.state_cache()->type == GGML_TYPE_F32;
    }

private:
    static Tensor * source(const Tensor * of, int index, ggml_op kind) {
        Tensor * found = of && of->src[index] ? root_of(of->src[index]) : nullptr;
        return found && found->op == kind ? found : nullptr;
    }
};

inline bool writes_recurrent_cache(Tensor * op) {
    const std::string_view name = root_of(op)->name;
    return op->op == GGML_OP_CPY && (name.starts_with("cache_r_l") || name.starts_with("cache_s_l"));
}

// Each layer must also copy its state back to the cache once, straight from the recurrence.
inline bool has_only_known_delta_nets(std::span<Tensor *> graph) {
    int n_layers = 0, n_copied = 0, n_convolutions = 0;
    for (Tensor * op : graph) {
        if (op->op == GGML_OP_GATED_DELTA_NET && !DeltaNodes::is_known(op)) return false;
        n_layers += op->op == GGML_OP_GATED_DELTA_NET;
        n_convolutions += op->op == GGML_OP_SSM_CONV;
        n_copied += writes_recurrent_cache(op) && root_of(op->src[0])->op == GGML_OP_GATED_DELTA_NET;
    }
    return n_layers > 0 && n_copied == n_layers && n_convolutions == n_layers;
}

}  // namespace paceline
