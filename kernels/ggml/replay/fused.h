// This replay is for Qwen's delta net on the flat kernels. One `DeltaLayer` replaces a layer's convolution, norms and
// recurrence, and takes the pending tokens in at the start of the slot's next pass. So the state is read only once.
#pragma once

#include <memory>

#include "ggml/replay/replay.h"

namespace paceline {

// These are the ops behind one recurrence. Each is null from the first that is not as expected.
struct DeltaNodes {
    Tensor *activation, *convolution, *joined, *windows, *states;

    explicit DeltaNodes(const Tensor * op)
        : activation(source(op, 2, GGML_OP_UNARY)),
          convolution(source(activation, 0, GGML_OP_SSM_CONV)),
          joined(source(convolution, 0, GGML_OP_CONCAT)),
          windows(source(joined, 0, GGML_OP_GET_ROWS)),
          states(source(op, 5, GGML_OP_GET_ROWS)) {}

    Tensor * inputs() const { return joined->src[1]; }  // They are transposed.
    Tensor * state_cache() const { return root_of(states->src[0]); }

    static bool is_known(const Tensor * op) {
        const DeltaNodes nodes(op);
        const auto is_scaled_norm = [&](int index) {
            return source(source(source(op, index, GGML_OP_SCALE), 0, GGML_OP_RMS_NORM), 0, GGML_OP_UNARY) ==
                   nodes.activation;
        };
        return nodes.windows && is_scaled_norm(0) && is_scaled_norm(1) && !op->src[6] &&
               ggml_get_unary_op(nodes.activation) == GGML_UNARY_OP_SILU && op->src[3]->ne[0] == 1 &&
               nodes.convolution->src[1]->ne[0] == DeltaLayer::N_TAPS &&
               nodes.convolution->src[1]->type == GGML_TYPE_F32 && op->src[2]->ne[0] == op->src[1]->ne[0] &&
               op->src[2]->ne[0] % 32 == 0 && op->src[2]->ne[0] <= DeltaLayer::MAX_SIZE;
    }

private:
    static Tensor * source(const Tensor * of, int index, ggml_op kind) {
        Tensor * found = of && of->src[index] ? root_of(of->src[index]) : nullptr;
        return found && found->op == kind ? found : nullptr;
    }
};

class FusedReplay : public Replay {
public:
    using Replay::Replay;

    void close() override { Replay::close(), layers.clear(); }

    BytesByType memory() const override {
        BytesByType sizes = Replay::memory();
        for (const auto & [_, layer] : layers)
            sizes.emplace_back(ggml_backend_cpu_buffer_type(),
                               layer.n_floats(n_pending.size()) * sizeof(float));
        return sizes;
    }

    void begin_pass(const llama_ubatch & pass) override {
        Replay::begin_pass(pass);
        for (auto & [_, layer] : layers) {
            layer.pending.clear();
            for (int slot : slots) layer.pending.push_back(pending_of(layer, slot));
        }
        for (int slot : slots) n_pending[slot] = n_drafted_among(pass.n_seq_tokens);
    }

    void settle(int slot) override {
        if (!n_pending[slot]) return;
        std::vector<char> scratch;
        for (auto & [_, layer] : layers) {
            const DeltaLayer::Pending pending = pending_of(layer, slot);
            DeltaLayer op = layer.from_cell(cells.cell_of(slot), &pending);
            op.inputs.shape[2] = 1;
            scratch.resize(kernels->delta_layer->scratch_bytes(op, 1));
            kernels->delta_layer->run(op, {0, 1, 1, backlogs, [](void *) {}, nullptr}, scratch.data());
        }
        forget(slot);
    }

    size_t scratch_bytes(const Tensor * op, int n_threads) override {
        return kernels->delta_layer->scratch_bytes(describe(op), n_threads);
    }

    void run(Tensor * op, const Team & team, void * scratch) override {
        kernels->delta_layer->run(describe(op), team, scratch);
    }

private:
    struct Layer {
        DeltaLayer shape;                          // Only the fields that are the same in every pass are set.
        std::unique_ptr<float[]> rows;             // Every slot's pending tokens.
        std::vector<DeltaLayer::Pending> pending;  // For each sequence of the pass.

        size_t n_floats(size_t n_slots) const { return n_slots * shape.max_pending * shape.pending_floats(); }

        DeltaLayer from_cell(int64_t cell, const DeltaLayer::Pending * of_sequences) const {
            DeltaLayer op = shape;
            op.pending = of_sequences;
            for (View * cache : {&op.windows, &op.states}) cache->data += cell * cache->stride[1];
            return op;
        }
    };

    std::map<const Tensor *, Layer> layers;  // The key is the cache of states.

    // Each window must be a delta net's.
    bool can_take_over(const std::vector<Write> & writes) const override {
        const size_t n_known = std::count_if(writes.begin(), writes.end(), [](const Write & write) {
            return write.is_delta_net() && DeltaNodes::is_known(write.made);
        });
        return 2 * n_known == writes.size();
    }

    void take_over(const std::vector<Write> & writes, bool) override {
        for (const Write & write : writes) {
            erase(write.copy);
            if (write.is_delta_net()) fuse(write.made);
        }
    }

    void fuse(Tensor * op) {
        const DeltaNodes nodes(op);
        Tensor *queries = op->src[0], *keys = op->src[1];  // Each is a scaled norm.
        for (Tensor * replaced : {nodes.activation, nodes.convolution, nodes.joined, nodes.windows,
                                  nodes.states, queries, queries->src[0], keys, keys->src[0]})
            switch_off(replaced);
        op->src[6] = nodes.inputs();  // This keeps their memory from being reused.
        claim(op);

        Layer & layer = layers[nodes.state_cache()];
        if (layer.rows) return;
        DeltaLayer & shape = layer.shape;
        shape.size = keys->ne[0], shape.n_key_heads = keys->ne[1], shape.n_heads = op->src[2]->ne[1];
        shape.max_pending = max_drafted, shape.epsilon = float_parameter(keys->src[0], 0) * keys->ne[0];
        shape.taps = static_cast<const float *>(nodes.convolution->src[1]->data);
        shape.windows = view_of(root_of(nodes.windows->src[0])), shape.states = view_of(nodes.state_cache());
        layer.rows.reset(new float[layer.n_floats(n_pending.size())]);
    }

    DeltaLayer::Pending pending_of(const Layer & layer, int slot) const {
        return {layer.rows.get() + layer.n_floats(slot), n_pending[slot]};
    }

    DeltaLayer describe(const Tensor * op) {
        const DeltaNodes nodes(op);
        const Layer & layer = layers.at(nodes.state_cache());
        DeltaLayer fused = layer.from_cell(cells.cache.head, layer.pending.data());
        fused.inputs = view_of(nodes.inputs());
        std::swap(fused.inputs.shape[0], fused.inputs.shape[1]);
        std::swap(fused.inputs.stride[0], fused.inputs.stride[1]);
        fused.n_drafted = n_drafted_among(fused.inputs.shape[1]);
        fused.log_decays = view_of(op->src[3]), fused.rates = view_of(op->src[4]);
        fused.output = view_of(op->src[2]);
        fused.output.data = static_cast<char *>(op->data);
        for (int i = 1; i < 4; i++)
            fused.output.stride[i] = fused.output.stride[i - 1] * fused.output.shape[i - 1];
        return fused;
    }
};

}  // namespace paceline
