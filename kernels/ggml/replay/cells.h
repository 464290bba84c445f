// libllama's recurrent cache has a cell for each slot, and wants a pass's cells side by side. Its graphs gather every
// state from wherever it was. We move the cells before the few passes that need it, so that all work in place.
#pragma once

#include <map>

#include "ggml/side_graph.h"
#include "llama-memory-hybrid-iswa.h"
#include "llama-memory-hybrid.h"

namespace paceline {

// Returns null if the context has none.
inline llama_memory_recurrent * recurrent_cache_of(const llama_context * context) {
    llama_memory_i * all = context->get_memory();
    if (auto * hybrid = dynamic_cast<llama_memory_hybrid *>(all)) return hybrid->get_mem_recr();
    if (auto * hybrid = dynamic_cast<llama_memory_hybrid_iswa *>(all)) return hybrid->get_mem_recr();
    return dynamic_cast<llama_memory_recurrent *>(all);
}

// Returns `count` cells of one of the cache's tensors, or `length` floats of each from the byte `offset` on.
inline Tensor * cells_in(ggml_context * arena, Tensor * cache, int64_t first, int64_t count,
                         int64_t length = 0, size_t offset = 0) {
    return ggml_view_2d(arena, cache, length ? length : cache->ne[0], count, cache->nb[1],
                        first * cache->nb[1] + offset);
}

// The tensors of the cache that lie on one back end.
struct CachePart {
    std::vector<Tensor *> tensors;
    Workspace for_moves;

    void count_memory(size_t n_cells) {
        const auto is_smaller = [](Tensor * a, Tensor * b) { return ggml_nbytes(a) < ggml_nbytes(b); };
        if (n_cells == 1) return;
        for_moves.count(n_cells * sizeof(int32_t));
        for_moves.count(ggml_nbytes(*std::max_element(tensors.begin(), tensors.end(), is_smaller)));
    }

    // Clears one cell unless `cleared` is negative, and then fills the cells from `first` on from their sources.
    void move(ggml_backend_t back_end, int32_t cleared, int64_t first, const std::vector<int32_t> & sources) {
        SideGraph graph(back_end, 8 * tensors.size());
        Tensor * list = ggml_new_tensor_1d(graph, GGML_TYPE_I32, sources.size());
        for_moves.n_used = 0;
        if (!sources.empty()) graph.fill(for_moves.place(list), sources.data());
        for (Tensor * tensor : tensors) {
            if (cleared >= 0) graph.add(ggml_fill_inplace(graph, cells_in(graph, tensor, cleared, 1), 0));
            if (sources.empty()) continue;
            Tensor * gathered = for_moves.place_briefly(ggml_get_rows(graph, tensor, list));
            graph.add(ggml_cpy(graph, gathered, cells_in(graph, tensor, first, sources.size())));
        }
        graph.launch();
    }
};

struct Cells {
    llama_memory_recurrent & cache;
    std::map<ggml_backend_t, CachePart> parts;
    std::map<const Tensor *, ggml_backend_t> back_ends;  // of all the cache's tensors

    explicit Cells(const llama_context * context) : cache(*recurrent_cache_of(context)) {
        for (const auto * of_layers : {&cache.r_l, &cache.s_l, &cache.p_l}) {
            for (Tensor * tensor : *of_layers) {
                if (tensor && !ggml_is_empty(tensor))
                    parts[back_ends[tensor] = back_end_of(context, tensor->buffer->buft)].tensors.push_back(
                        tensor);
            }
        }
        for (auto & [_, part] : parts) part.count_memory(cache.size);
    }

    bool holds(Tensor * tensor) const { return back_ends.contains(root_of(tensor)); }
    int32_t cell_of(int slot) const { return cache.cells[slot].tail; }

    // Does what the coming pass's graph would have done to its cells, and tells libllama that they are in place.
    void put_in_place() {
        std::vector<int32_t> sources;
        bool have_moved = false;
        for (int32_t cell = cache.head; cell < int32_t(cache.head + cache.n); cell++) {
            sources.push_back(std::exchange(cache.cells[cell].src0, cell));
            have_moved |= sources.back() != cell;
        }
        if (!have_moved) sources.clear();
        const int32_t cleared = std::exchange(cache.rs_z, -1);
        if (!have_moved && cleared < 0) return;
        for (auto & [back_end, part] : parts) part.move(back_end, cleared, cache.head, sources);
    }
};

}  // namespace paceline
