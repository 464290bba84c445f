// Writes to the recurrent cache that a draft's pass leaves undone, and the side graph that does them afterwards.
//
// The inputs of the pass's scans and windows are computed into memory of ours. The side graph runs each scan again with
// the rejected tokens masked, and picks each window by the number of tokens that were kept. Its shape does not depend
// on that number, so CUDA can record it as one launch.
#pragma once

#include <numeric>

#include "ggml/replay/writes.h"

namespace paceline {

// These are the sources of a write's op that differ from token to token. A replay needs no queries.
inline std::vector<Tensor *> inputs_of(const Write & write) {
    Tensor ** from = write.made->src;
    if (write.is_window()) return {write.made};
    if (write.is_delta_net()) return {from[1], from[2], from[3], from[4]};
    return {from[1], from[2], from[4], from[5]};
}

// A write that a pass has left undone.
struct Deferred {
    ggml_op kind;
    Tensor * cache;
    int64_t first_cell, length;
    size_t offset;  // within a cell
    std::vector<Tensor> inputs;
};

// What one back end keeps and runs.
class DeferredWrites {
public:
    Workspace memory;

    // Counts what these writes would need if their pass had this many tokens and sequences.
    void count_memory(const std::vector<Write> & writes, int64_t most_tokens, int64_t most_sequences) {
        const int64_t most_rows = most_tokens * most_sequences;
        size_t most_briefly = 0;
        for (int input = 0; input < N_INPUTS; input++) memory.count(most_rows * sizeof(float));
        for (const Write & write : writes) {
            const auto row_bytes = [&](const Tensor * tensor) {
                return ggml_nbytes(tensor) / (write.n_tokens() * write.n_sequences());
            };
            const size_t state_bytes = most_sequences * write.length() * sizeof(float);
            size_t briefly = state_bytes + most_rows * ggml_nelements(write.values()) * sizeof(float) /
                                               (write.n_tokens() * write.n_sequences());
            if (write.is_window()) {
                memory.count(briefly);
            } else {
                for (Tensor * root : roots_of(write)) memory.count(most_rows * row_bytes(root));
                for (Tensor * gate : gates_of(write))
                    briefly += most_rows * row_bytes(root_of(gate)) + Workspace::ALIGNMENT;
            }
            most_briefly = std::max(most_briefly, briefly);
        }
        memory.count(most_briefly);
    }

    void clear() { graph.reset(), deferred.clear(), memory.n_used = n_kept_bytes = 0; }

    void defer(const Write & write) {
        for (Tensor * root : roots_of(write)) ggml_set_output(memory.place(root));
        std::vector<Tensor> inputs;
        for (Tensor * input : inputs_of(write)) inputs.push_back(detached(input));
        if (write.made->op == GGML_OP_SSM_SCAN) inputs.push_back(detached(write.made->src[3]));
        deferred.push_back({write.made->op, write.cache, write.first_cell(), write.length(),
                            write.copy->view_offs % write.cache->nb[1], inputs});
        n_tokens = write.n_tokens(), n_kept_bytes = memory.n_used;
    }

    // Has each sequence's state take in its first `n_kept` tokens. With none, its cell is left as it is.
    void launch(ggml_backend_t back_end, const std::vector<int32_t> & n_kept) {
        std::vector<bool> are_live(n_kept.begin(), n_kept.end());
        if (!graph || are_live != built_for) build(back_end, built_for = are_live);
        counts = n_kept, factors.clear(), penalties.clear();
        for (const int32_t count : counts) {
            for (int64_t token = 0; token < n_tokens; token++)
                factors.push_back(token < count), penalties.push_back(token < count ? 0 : -1e30f);
        }
        graph->fill(count_input, counts.data());
        if (factor_input) graph->fill(factor_input, factors.data());
        if (penalty_input) graph->fill(penalty_input, penalties.data());
        graph->launch();
    }

private:
    static constexpr int N_INPUTS = 4;

    std::vector<Deferred> deferred;
    int64_t n_tokens = 0;
    size_t n_kept_bytes = 0;
    std::vector<int32_t> counts, in_order;
    std::vector<float> factors, penalties;
    std::vector<bool> built_for;
    Tensor *count_input = nullptr, *factor_input = nullptr, *penalty_input = nullptr, *order_input = nullptr;
    std::optional<SideGraph> graph;

    static std::vector<Tensor *> gates_of(const Write & write) {
        Tensor ** from = write.made->src;
        return write.is_delta_net() ? std::vector{from[3], from[4]} : std::vector{from[2]};
    }

    static std::vector<Tensor *> roots_of(const Write & write) {
        std::vector<Tensor *> roots;
        for (Tensor * input : inputs_of(write)) {
            if (!std::count(roots.begin(), roots.end(), root_of(input))) roots.push_back(root_of(input));
        }
        return roots;
    }

    void build(ggml_backend_t back_end, const std::vector<bool> & are_live) {
        const int64_t n_sequences = are_live.size();
        const auto has = [&](ggml_op kind) {
            return std::any_of(deferred.begin(), deferred.end(),
                               [&](auto & one) { return one.kind == kind; });
        };
        graph.emplace(back_end, deferred.size() * (16 + 4 * n_sequences));
        memory.n_used = n_kept_bytes;
        const auto input = [&](bool is_needed, ggml_type type, std::initializer_list<int64_t> shape) {
            return is_needed ? memory.place(ggml_new_tensor(*graph, type, shape.size(), shape.begin()))
                             : nullptr;
        };
        count_input = input(true, GGML_TYPE_I32, {1, n_sequences});
        factor_input = input(has(GGML_OP_GATED_DELTA_NET), GGML_TYPE_F32, {1, 1, n_tokens, n_sequences});
        penalty_input = input(has(GGML_OP_SSM_SCAN), GGML_TYPE_F32, {1, n_tokens, n_sequences});
        if ((order_input = input(penalty_input, GGML_TYPE_I32, {n_sequences}))) {
            in_order.resize(n_sequences), std::iota(in_order.begin(), in_order.end(), 0);
            graph->fill(order_input, in_order.data());
        }
        const size_t n_lasting = memory.n_used;
        for (const Deferred & write : deferred) {
            write.kind == GGML_OP_CONCAT ? add_window(write, are_live) : add_scan(write, n_sequences);
            memory.n_used = n_lasting;
        }
    }

    // A masked token has no decay and no rate, so the state passes through it unchanged.
    void add_scan(const Deferred & write, int64_t n_sequences) {
        std::vector<Tensor *> in;
        for (const Tensor & input : write.inputs) in.push_back(graph->leaf(input));
        Tensor *cells = cells_in(*graph, write.cache, write.first_cell, n_sequences), *values, *scan;
        const auto states = [&](int64_t n_rows, const Tensor * of_values) {
            return ggml_reshape_4d(*graph, cells, n_rows, of_values->ne[0], of_values->ne[1], n_sequences);
        };
        if (write.kind == GGML_OP_GATED_DELTA_NET) {
            const auto masked = [&](Tensor * gate) {
                return memory.place(ggml_mul(*graph, gate, factor_input));
            };
            values = in[1];
            scan = ggml_gated_delta_net(*graph, in[0], in[0], values, masked(in[2]), masked(in[3]),
                                        states(values->ne[0], values), 1);
        } else {
            Tensor * steps =
                memory.place(ggml_add(*graph, in[1], penalty_input));  // They go through a softplus.
            values = in[0];
            scan = ggml_ssm_scan(*graph, states(in[2]->ne[0], values), values, steps, in[4], in[2], in[3],
                                 order_input, 1);
        }
        Tensor * new_states = ggml_view_1d(*graph, memory.place(scan), ggml_nelements(cells),
                                           ggml_nelements(values) * sizeof(float));
        graph->add(ggml_cpy(*graph, new_states, cells));
    }

    // A sequence's inputs lie channel by channel, so its window after n tokens starts n floats into each channel.
    // They are taken as overlapping rows, one float apart, of which the count picks one.
    void add_window(const Deferred & write, const std::vector<bool> & are_live) {
        const Tensor & joined = write.inputs[0];
        const int64_t width = joined.ne[0] - n_tokens, n_channels = joined.ne[1];
        Tensor * rows = graph->leaf(joined);
        rows->ne[0] = joined.ne[0] * n_channels - n_tokens, rows->ne[1] = n_tokens + 1,
        rows->nb[1] = sizeof(float);
        Tensor * picked = memory.place(ggml_get_rows(*graph, rows, count_input));
        for (auto run = are_live.begin(), end = run;
             (run = std::find(end, are_live.end(), true)) != are_live.end();) {
            end = std::find(run, are_live.end(), false);
            const int64_t first = run - are_live.begin(), count = end - run;
            Tensor * windows = ggml_view_3d(*graph, picked, width, n_channels, count, joined.nb[1],
                                            picked->nb[2], first * picked->nb[2]);
            graph->add(ggml_cpy(
                *graph, windows,
                cells_in(*graph, write.cache, write.first_cell + first, count, write.length, write.offset)));
        }
    }
};

}  // namespace paceline
