// These are the two ways in which a graph may write to the recurrent cache, if it is to be replayed.
//
// A *window* is the last few inputs of a convolution. A *scan* takes a state through the pass's tokens, and is a delta
// net's or Mamba's.
#pragma once

#include <span>

#include "ggml/replay/cells.h"

namespace paceline {

// One copy into the cache.
struct Write {
    Tensor *copy, *made = root_of(copy->src[0]), *cache = root_of(copy);

    bool is_window() const { return made->op == GGML_OP_CONCAT; }
    bool is_delta_net() const { return made->op == GGML_OP_GATED_DELTA_NET; }
    Tensor * values() const { return made->src[is_delta_net() ? 2 : 1]; }
    int64_t n_tokens() const { return values()->ne[is_window() ? 0 : 2]; }
    int64_t n_sequences() const { return values()->ne[is_window() ? 2 : 3]; }
    int64_t length() const { return ggml_nelements(copy) / n_sequences(); }  // of each cell's part
    int64_t first_cell() const { return copy->view_offs / cache->nb[1]; }

    bool is_known() const {
        if (copy->op != GGML_OP_CPY || copy->type != GGML_TYPE_F32 || made->type != GGML_TYPE_F32)
            return false;
        if (!is_window() && !is_delta_net() && made->op != GGML_OP_SSM_SCAN) return false;
        const Tensor * taken = copy->src[0];
        const bool fills_cells = length() == cache->ne[0] && ggml_is_contiguous(copy);
        if (is_window()) {
            return taken->ne[0] == made->src[0]->ne[0] && taken->ne[0] + n_tokens() == made->ne[0] &&
                   taken->view_offs == n_tokens() * sizeof(float) && taken->ne[1] == made->ne[1] &&
                   (fills_cells || (copy->ne[0] == length() && copy->nb[1] == cache->nb[1]));
        }
        Tensor * state = root_of(made->src[is_delta_net() ? 5 : 0]);
        if (is_delta_net()) state = state->op == GGML_OP_GET_ROWS ? root_of(state->src[0]) : nullptr;
        return fills_cells && state == cache && taken->view_offs == ggml_nelements(values()) * sizeof(float);
    }
};

struct Writes {
    std::vector<Write> of_states;
    std::vector<Tensor *> moves;  // These only clear or move cells, which `Cells` has done already.

    Writes(std::span<Tensor *> graph, const Cells & cells) {
        for (Tensor * op : graph) {
            if (ggml_op_is_empty(op->op) || !cells.holds(op)) continue;
            const Tensor * from = root_of(op->src[0]);
            if (op->op == GGML_OP_FILL || (from->op == GGML_OP_GET_ROWS && cells.holds(from->src[0])))
                moves.push_back(op);
            else of_states.push_back({op});
        }
    }

    bool are_known() const {
        return !of_states.empty() &&
               std::all_of(of_states.begin(), of_states.end(), [&](const Write & write) {
                   return write.is_known() && write.n_tokens() == of_states[0].n_tokens() &&
                          write.n_sequences() == of_states[0].n_sequences();
               });
    }
};

}  // namespace paceline
