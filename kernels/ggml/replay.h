// This editor replaces most of each of Qwen's delta-net layers by one `DeltaLayer`, and holds every slot's
// pending tokens. native/replay.py counts them.
//
// libllama copies a layer's window and state out of the cache, convolves, normalises, recurs and copies both
// back. All of that is switched off but the recurrence's op, which the editor computes.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "arena.h"
#include "ggml/delta_nodes.h"
#include "ggml/editor.h"

namespace paceline {

inline View from_cell(View cache, int64_t cell) {
    cache.data += cell * cache.stride[1];
    return cache;
}

constexpr int64_t PIECE = 2048;  // When cells move, each task takes this many floats of every one.

inline void move_cells(const View & cache, std::span<const int32_t> sources, int64_t first_cell,
                       const Team & team, void * scratch) {
    float * const held = static_cast<float *>(scratch) + team.rank * sources.size() * PIECE;
    team.share(ceil_div(cache.shape[0], PIECE), [&](int64_t task) {
        const int64_t first = task * PIECE, count = std::min(PIECE, cache.shape[0] - first);
        for (size_t i = 0; i < sources.size(); i++)
            std::copy_n(cache.row<float>(sources[i]) + first, count, held + i * PIECE);
        for (size_t i = 0; i < sources.size(); i++)
            std::copy_n(held + i * PIECE, count, cache.row<float>(first_cell + i) + first);
    });
    team.wait_for_all();
}

class Replay : public Editor {
public:
    Replay(const llama_context * context, int n_slots, int max_pending)
        : Editor(context), n_slots(n_slots), max_pending(max_pending) {}

    void close() override { Editor::close(), layers.clear(); }

    // If not, it has left the graph as it was, and the context must roll back in another way.
    bool knows_the_graph() const { return !layers.empty(); }

    void edit(std::span<Tensor *> graph) override {
        if (!has_only_known_delta_nets(graph)) {
            if (knows_the_graph()) GGML_ABORT("a delta net's graph has changed its form between two passes");
            return;
        }
        for (Tensor * op : graph) {
            if (op->op == GGML_OP_GATED_DELTA_NET) take_over(op);
            if (!writes_recurrent_cache(op)) continue;
            switch_off(op);
            if (root_of(op->src[0])->op == GGML_OP_GATED_DELTA_NET)
                first_cell = op->view_offs / root_of(op)->nb[1];
        }
    }

    size_t n_bytes() const override {
        size_t total = 0;
        for (const auto & [_, layer] : layers) total += n_slots * slot_floats(layer) * sizeof(float);
        return total;
    }

    // Describes the next pass. Its sequences are these slots, which have these numbers of pending tokens.
    void expect(const std::vector<int32_t> & next_slots, const std::vector<int32_t> & n_pending,
                int next_n_drafted) {
        slots = next_slots;
        n_drafted = next_n_drafted;
        for (auto & [_, layer] : layers) {
            layer.pending.clear();
            for (size_t i = 0; i < slots.size(); i++)
                layer.pending.push_back(pending_of(layer, slots[i], n_pending[i]));
        }
    }

    // Replays a slot's pending tokens now, so that the cache holds all of its state.
    void settle(int slot, int n_pending) {
        std::vector<char> scratch;
        for (auto & [_, layer] : layers) {
            const DeltaLayer::Pending pending = pending_of(layer, slot, n_pending);
            DeltaLayer op = located(layer, layer.cells[slot], &pending);
            op.inputs.shape[2] = 1;
            scratch.resize(kernels->delta_layer->scratch_bytes(op, 1));
            kernels->delta_layer->run(op, {0, 1, 1, backlogs, [](void *) {}, nullptr}, scratch.data());
        }
    }

    size_t scratch_bytes(const Tensor * op, int n_threads) override {
        return std::max<size_t>(kernels->delta_layer->scratch_bytes(describe(op), n_threads),
                                n_threads * n_slots * PIECE * sizeof(float));
    }

    void run(Tensor * op, const Team & team, void * scratch) override {
        const Tensor * list = DeltaNodes(op).sources();
        const std::span<const int32_t> sources(static_cast<const int32_t *>(list->data), list->ne[0]);
        Layer & layer = layer_of(op);
        if (!are_in_place(sources)) {
            for (const Tensor * cache : {layer.windows, layer.states})
                move_cells(view_of(cache), sources, first_cell, team, scratch);
        }
        if (team.rank == 0) follow_cells(layer, sources);
        kernels->delta_layer->run(describe(op), team, scratch);
    }

private:
    struct Layer {
        DeltaLayer shape;  // Only the fields that are the same in every pass are set.
        const Tensor *taps, *windows, *states;
        std::unique_ptr<float[]> rows;  // Every slot's pending tokens.
        std::vector<int32_t> cells;     // Each slot's cell of the caches, if it has pending tokens.
        std::vector<DeltaLayer::Pending> pending;  // For each sequence of the pass.
    };

    const int n_slots, max_pending;
    std::map<const Tensor *, Layer> layers;  // The key is the cache of states.
    std::vector<int32_t> slots;
    int n_drafted = 0;
    int64_t first_cell = 0;  // libllama keeps a pass's sequences in neighbouring cells.

    void take_over(Tensor * op) {
        const DeltaNodes nodes(op);
        Tensor *queries = op->src[0], *keys = op->src[1];  // Each is a scaled norm.
        for (Tensor * replaced : {nodes.activation, nodes.convolution, nodes.joined, nodes.windows,
                                  nodes.states, queries, queries->src[0], keys, keys->src[0]})
            switch_off(replaced);
        op->src[6] = nodes.inputs(),
        op->src[7] = nodes.sources();  // This keeps their memory from being reused.
        claim(op);

        Layer & layer = layers[nodes.state_cache()];
        if (layer.rows) return;
        layer.shape.size = keys->ne[0], layer.shape.n_key_heads = keys->ne[1];
        layer.shape.n_heads = op->src[2]->ne[1], layer.shape.max_pending = max_pending;
        layer.shape.epsilon = float_parameter(keys->src[0], 0) * keys->ne[0];
        layer.taps = nodes.convolution->src[1];
        layer.windows = nodes.window_cache(), layer.states = nodes.state_cache();
        layer.rows.reset(new float[n_slots * slot_floats(layer)]);
        layer.cells.resize(n_slots);
    }

    Layer & layer_of(const Tensor * op) { return layers.at(DeltaNodes(op).state_cache()); }
    size_t slot_floats(const Layer & layer) const { return max_pending * layer.shape.pending_floats(); }

    DeltaLayer::Pending pending_of(const Layer & layer, int slot, int count) const {
        return {layer.rows.get() + slot * slot_floats(layer), count};
    }

    static DeltaLayer located(const Layer & layer, int64_t cell, const DeltaLayer::Pending * pending) {
        DeltaLayer op = layer.shape;
        op.taps = static_cast<const float *>(layer.taps->data), op.pending = pending;
        op.windows = from_cell(view_of(layer.windows), cell),
        op.states = from_cell(view_of(layer.states), cell);
        return op;
    }

    DeltaLayer describe(const Tensor * op) {
        const Layer & layer = layer_of(op);
        DeltaLayer fused = located(layer, first_cell, layer.pending.data());
        fused.n_drafted = n_drafted;
        fused.inputs = view_of(DeltaNodes(op).inputs());
        std::swap(fused.inputs.shape[0], fused.inputs.shape[1]);
        std::swap(fused.inputs.stride[0], fused.inputs.stride[1]);
        fused.log_decays = view_of(op->src[3]), fused.rates = view_of(op->src[4]);
        fused.output = view_of(op->src[2]);
        fused.output.data = static_cast<char *>(op->data);
        for (int i = 1; i < 4; i++)
            fused.output.stride[i] = fused.output.stride[i - 1] * fused.output.shape[i - 1];
        return fused;
    }

    bool are_in_place(std::span<const int32_t> sources) const {
        for (size_t i = 0; i < sources.size(); i++) {
            if (sources[i] != first_cell + int64_t(i)) return false;
        }
        return true;
    }

    // A pass also moves the cells of other slots that lie between its own.
    void follow_cells(Layer & layer, std::span<const int32_t> sources) const {
        for (int32_t & cell : layer.cells) {
            if (const auto found = std::find(sources.begin(), sources.end(), cell); found != sources.end())
                cell = first_cell + (found - sources.begin());
        }
        for (size_t i = 0; i < slots.size(); i++) layer.cells[slots[i]] = first_cell + i;
    }
};

}  // namespace paceline
