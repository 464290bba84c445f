// This replay is made of ggml's own ops, and so runs on every back end. A draft's pass does not write to the cache.
// Its writes are done, for the tokens that were kept, before the next pass.
#pragma once

#include "ggml/replay/deferred.h"
#include "ggml/replay/replay.h"

namespace paceline {

class StockReplay : public Replay {
public:
    using Replay::Replay;

    void close() override { Replay::close(), by_back_end.clear(); }

    void allocate() override {
        Replay::allocate();
        for (auto & [back_end, writes] : by_back_end)
            if (!is_dry_run) writes.memory.allocate(back_end);
    }

    BytesByType memory() const override {
        BytesByType sizes = Replay::memory();
        for (const auto & [back_end, writes] : by_back_end)
            sizes.emplace_back(ggml_backend_get_default_buffer_type(back_end), writes.memory.size);
        return sizes;
    }

    void begin_pass(const llama_ubatch & pass) override {
        replay(slots);
        Replay::begin_pass(pass);
        for (int slot : slots) n_pending[slot] = n_drafted_among(pass.n_seq_tokens) ? pass.n_seq_tokens : 0;
    }

    void settle(int slot) override { replay({slot}); }

private:
    std::map<ggml_backend_t, DeferredWrites> by_back_end;

    void replay(const std::vector<int> & chosen) {
        std::vector<int32_t> n_kept;
        for (int slot : slots)
            n_kept.push_back(
                std::count(chosen.begin(), chosen.end(), slot) ? std::exchange(n_pending[slot], 0) : 0);
        if (std::reduce(n_kept.begin(), n_kept.end()) == 0) return;
        for (auto & [back_end, writes] : by_back_end) writes.launch(back_end, n_kept);
    }

    // The cache's back end must be able to compute the inputs, and to scan them.
    bool can_take_over(const std::vector<Write> & writes) const override {
        return std::all_of(writes.begin(), writes.end(), [&](const Write & write) {
            const ggml_backend_t back_end = cells.back_ends.at(write.cache);
            const Tensor * decays =
                write.made->op == GGML_OP_SSM_SCAN ? root_of(write.made->src[3]) : write.cache;
            const std::vector<Tensor *> inputs = inputs_of(write);
            return decays->buffer && ggml_backend_supports_buft(back_end, decays->buffer->buft) &&
                   ggml_backend_supports_op(back_end, write.made) &&
                   std::all_of(inputs.begin(), inputs.end(), [&](Tensor * input) {
                       return root_of(input)->op != GGML_OP_NONE &&
                              ggml_backend_supports_op(back_end, root_of(input));
                   });
        });
    }

    void take_over(const std::vector<Write> & writes, bool will_run) override {
        if (!knows_the_graph && max_drafted) count_memory(writes);
        const int64_t n_tokens = writes[0].n_tokens();
        if (!will_run || n_tokens - 1 > max_drafted) return;
        for (auto & [_, deferred] : by_back_end) deferred.clear();
        for (const Write & write : writes) {
            if (write.is_delta_net()) read_in_place(write);
            if (n_tokens > 1) by_back_end.at(cells.back_ends.at(write.cache)).defer(write), erase(write.copy);
        }
    }

    void count_memory(const std::vector<Write> & writes) {
        std::map<ggml_backend_t, std::vector<Write>> divided;
        for (const Write & write : writes) divided[cells.back_ends.at(write.cache)].push_back(write);
        for (const auto & [back_end, own] : divided)
            by_back_end[back_end].count_memory(own, max_drafted + 1, n_pending.size());
    }

    // The gather of the states becomes the cache's own memory.
    static void read_in_place(const Write & write) {
        Tensor * gather = root_of(write.made->src[5]);
        gather->op = GGML_OP_NONE, gather->buffer = write.cache->buffer;
        gather->data = static_cast<char *>(write.cache->data) + write.copy->view_offs;
    }
};

}  // namespace paceline
