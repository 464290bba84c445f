// A sliding window's cache is a ring, so a position's cell depends on how earlier passes were cut. Attention adds up
// spans of cells, which would make its rounding depend on that too. This editor gives it the visible cells as a list
// in the order of their positions, padded in front so that a position always falls in the same place of a span.
#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "ggml/editor.h"
#include "ggml/hook.h"
#include "llama-kv-cache-iswa.h"
#include "llama-memory-hybrid-iswa.h"

namespace paceline {

// It fills its list and its mask from libllama's, which have been set by then.
class OrderedCells : public llm_graph_input_i {
public:
    OrderedCells(const llama_kv_cache & cache, const Tensor * attention, llm_graph_result & graph)
        : cache(cache), their_mask(attention->src[3]), their_cells(attention->src[5]) {
        const int64_t n_places = their_mask->ne[0] + Attention::SPAN, n_slices = their_mask->ne[3];
        mask = ggml_new_tensor_4d(graph.get_ctx(), GGML_TYPE_F16, n_places, their_mask->ne[1], 1, n_slices);
        cells = ggml_new_tensor_2d(graph.get_ctx(), GGML_TYPE_I32, n_places, n_slices);
        for (Tensor * input : {mask, cells}) {
            ggml_set_input(input);
            ggml_build_forward_expand(graph.get_gf(), input);
        }
    }

    void give_to(Tensor * attention) const { attention->src[3] = mask, attention->src[5] = cells; }

    bool can_reuse(const llm_graph_params &) override { return true; }  // The shapes follow from libllama's.

    void set_input(const llama_ubatch * pass) override {
        const View from = view_of(their_mask), to = view_of(mask);
        for (int64_t slice = 0; slice < to.shape[3]; slice++) {
            const auto seen = visible(slice, pass->seq_id[slice * pass->n_tokens / to.shape[3]][0]);
            const int64_t first = seen.empty() ? 0 : seen.front().position % Attention::SPAN;
            int32_t * list = view_of(cells).row<int32_t>(slice);
            std::fill_n(list, to.shape[0], -1);
            std::ranges::transform(seen, list + first, &Seen::cell);
            for (int64_t row = 0; row < to.shape[1]; row++) {
                const uint16_t * theirs = from.row<uint16_t>(row, 0, slice);
                uint16_t * ours = to.row<uint16_t>(row, 0, slice);
                std::fill_n(ours, to.shape[0], Attention::HIDDEN);
                std::ranges::transform(seen, ours + first, [&](Seen one) { return theirs[one.column]; });
            }
        }
    }

private:
    struct Seen {
        llama_pos position;
        int32_t cell, column;  // of libllama's mask
        auto operator<=>(const Seen &) const = default;
    };

    const llama_kv_cache & cache;
    const Tensor *const their_mask, *const their_cells;  // Without a list, a column is a cell.
    Tensor *mask, *cells;

    // Returns what any row of a slice sees.
    std::vector<Seen> visible(int64_t slice, llama_seq_id sequence) const {
        const View masks = view_of(their_mask);
        std::vector<uint16_t> is_seen(masks.shape[0]);
        for (int64_t row = 0; row < masks.shape[1]; row++) {
            const uint16_t * added = masks.row<uint16_t>(row, 0, slice);
            for (size_t column = 0; column < is_seen.size(); column++)
                is_seen[column] |= added[column] != Attention::HIDDEN;
        }
        std::vector<Seen> seen;
        const llama_kv_cells & all = cache.get_cells(sequence);
        for (int32_t column = 0; column < masks.shape[0]; column++) {
            if (!is_seen[column]) continue;
            const int32_t cell = their_cells ? view_of(their_cells).row<int32_t>(slice)[column] : column;
            seen.push_back({all.pos_get(cell), cell, column});
        }
        std::ranges::sort(seen);
        return seen;
    }
};

class WindowOrder : public Editor {
public:
    bool knows_the_graph = false;  // Every attention over the window in the last graph got its list.

    explicit WindowOrder(const llama_context * context) : Editor(context), cache(window_of(context)) {
        for (const uint32_t layer : cache ? cache->get_layer_ids() : std::vector<uint32_t>{})
            keys.insert(cache->get_k_storage(layer));
    }

    void edit(llm_graph_result & built, bool) override {
        std::map<const Tensor *, OrderedCells *> by_mask;
        bool has_left_any = false;
        for (Tensor * op : nodes_of(built)) {
            if (op->op != GGML_OP_FLASH_ATTN_EXT || !keys.contains(root_of(op->src[1]))) continue;
            // Only the flat kernels take a list for each of several caches.
            if (!is_flat_attention(op) || !is_input(op->src[3]) || (op->src[5] && !is_input(op->src[5]))) {
                has_left_any = true;
                continue;
            }
            OrderedCells *& ordered = by_mask[op->src[3]];
            if (!ordered) built.add_input(llm_graph_input_ptr(ordered = new OrderedCells(*cache, op, built)));
            ordered->give_to(op);
        }
        knows_the_graph = !by_mask.empty() && !has_left_any;
    }

private:
    const llama_kv_cache * const cache;
    std::set<const Tensor *> keys;

    static bool is_input(const Tensor * tensor) { return tensor && tensor->flags & GGML_TENSOR_FLAG_INPUT; }

    static const llama_kv_cache * window_of(const llama_context * context) {
        llama_memory_i * all = llama_get_memory(context);
        if (auto * hybrid = dynamic_cast<llama_memory_hybrid_iswa *>(all)) all = hybrid->get_mem_attn();
        auto * both = dynamic_cast<llama_kv_cache_iswa *>(all);
        return both ? both->get_swa() : nullptr;
    }
};

}  // namespace paceline
