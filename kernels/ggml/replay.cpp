// This editor replaces most of each of Qwen's delta-net layers by one `DeltaLayer`, and holds every slot's
// pending tokens. native/replay.py counts them.
//
// libllama copies a layer's window and state out of the cache, convolves, normalises, recurs and copies both
// back. All of that is switched off but the recurrence's op, which the editor computes.
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "arena.h"
#include "ggml/editor.h"

namespace paceline {
namespace {

// These are the ops and tensors behind one recurrence.
struct Nodes {
    Tensor *activation, *convolution, *joined, *windows, *states;

    explicit Nodes(const Tensor * op)
        : activation(root_of(op->src[2])),
          convolution(activation->src[0]),
          joined(convolution->src[0]),
          windows(root_of(joined->src[0])),
          states(root_of(op->src[5])) {}

    Tensor * inputs() const { return joined->src[1]; }   // They are transposed.
    Tensor * sources() const { return states->src[1]; }  // For each cell in use, the cell that it comes from.
};

Tensor * cache_behind(const Tensor * gathered) { return root_of(gathered->src[0]); }

bool is_recurrent_cache(const Tensor * tensor) {
    const std::string_view name = tensor->name;
    return name.starts_with("cache_r_l") || name.starts_with("cache_s_l");
}

void switch_off(Tensor * op) { op->flags &= ~ggml::COMPUTE; }

View from_cell(View cache, int64_t cell) {
    cache.data += cell * cache.stride[1];
    return cache;
}

constexpr int64_t PIECE = 2048;  // When cells move, each task takes this many floats of every one.

void move_cells(const View & cache, std::span<const int32_t> sources, int64_t first_cell, const Team & team,
                void * scratch) {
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
    Replay(ggml::Backend * backend, int n_slots, int max_pending)
        : Editor(backend), n_slots(n_slots), max_pending(max_pending) {}

    void edit(std::span<Tensor *> graph) override {
        for (Tensor * op : graph) {
            if (op->op == ggml::GATED_DELTA_NET) take_over(op);
            if (op->op != ggml::CPY || !is_recurrent_cache(root_of(op))) continue;
            switch_off(op);
            if (root_of(op->src[0])->op == ggml::GATED_DELTA_NET)
                first_cell = op->view_offs / root_of(op)->nb[1];
        }
    }

    size_t n_bytes() const override {
        size_t total = 0;
        for (const auto & [_, layer] : layers) total += n_slots * slot_floats(layer) * sizeof(float);
        return total;
    }

    // Describes the next pass. Its sequences are these slots, which have these numbers of pending tokens.
    void expect(std::span<const int32_t> next_slots, const int32_t * n_pending, int next_n_drafted) {
        slots.assign(next_slots.begin(), next_slots.end());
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

    bool work_size(int n_threads, const Tensor * op, size_t & size) override {
        n_planned = n_threads;
        size = std::max(kernels->delta_layer->scratch_bytes(describe(op), n_threads),
                        n_threads * n_slots * PIECE * sizeof(float));
        return true;
    }

    bool compute_forward(ggml::ComputeParams * params, Tensor * op) override {
        const Team team = team_of(params, n_planned);
        const Tensor * list = Nodes(op).sources();
        const std::span<const int32_t> sources(static_cast<const int32_t *>(list->data), list->ne[0]);
        Layer & layer = layer_of(op);
        if (!are_in_place(sources)) {
            for (const Tensor * cache : {layer.windows, layer.states})
                move_cells(view_of(cache), sources, first_cell, team, params->wdata);
        }
        if (team.rank == 0) follow_cells(layer, sources);
        kernels->delta_layer->run(describe(op), team, params->wdata);
        return true;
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
    int n_drafted = 0, n_planned = 0;
    int64_t first_cell = 0;  // libllama keeps a pass's sequences in neighbouring cells.

    void take_over(Tensor * op) {
        const Nodes nodes(op);
        Tensor *queries = op->src[0], *keys = op->src[1];  // Each is a scaled norm.
        for (Tensor * replaced : {nodes.activation, nodes.convolution, nodes.joined, nodes.windows,
                                  nodes.states, queries, queries->src[0], keys, keys->src[0]})
            switch_off(replaced);
        op->src[6] = nodes.inputs(),
        op->src[7] = nodes.sources();  // This keeps their memory from being reused.
        claim(op);

        Layer & layer = layers[cache_behind(nodes.states)];
        if (layer.rows) return;
        layer.shape.size = keys->ne[0], layer.shape.n_key_heads = keys->ne[1];
        layer.shape.n_heads = op->src[2]->ne[1], layer.shape.max_pending = max_pending;
        layer.shape.epsilon = keys->src[0]->op_params[0].number * keys->ne[0];
        layer.taps = nodes.convolution->src[1];
        layer.windows = cache_behind(nodes.windows), layer.states = cache_behind(nodes.states);
        layer.rows.reset(new float[n_slots * slot_floats(layer)]);
        layer.cells.resize(n_slots);
    }

    Layer & layer_of(const Tensor * op) { return layers.at(cache_behind(Nodes(op).states)); }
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
        fused.inputs = view_of(Nodes(op).inputs());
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

}  // namespace

EXPORT Editor * paceline_replay_new(ggml::Backend * backend, int n_slots, int max_pending) {
    return new Replay(backend, n_slots, max_pending);
}

// `numbers` has each sequence's slot, and then each one's count of pending tokens.
EXPORT void paceline_replay_expect(Editor * replay, const int32_t * numbers, int n_sequences, int n_drafted) {
    static_cast<Replay *>(replay)->expect({numbers, size_t(n_sequences)}, numbers + n_sequences, n_drafted);
}

EXPORT void paceline_replay_settle(Editor * replay, int slot, int n_pending) {
    static_cast<Replay *>(replay)->settle(slot, n_pending);
}

}  // namespace paceline
