// Replay rolls recurrent state back over a draft, with one state for each slot.
//
// A pass that may hold a draft leaves its tokens *pending*: the state does not take them in, and only their small
// inputs are kept. They are replayed before the state is next used. So to reject a token is to count one fewer.
#pragma once

#include "ggml/editor.h"
#include "ggml/replay/writes.h"

namespace paceline {

class Replay : public Editor {
public:
    bool knows_the_graph = false;  // If not, it has left the graph as it was.

    Replay(const llama_context * context, int max_drafted)
        : Editor(context),
          cells(context),
          max_drafted(max_drafted),
          n_pending(cells.cache.size),
          is_dry_run(context->get_model().no_alloc()) {}

    void close() override { Editor::close(), cells.parts.clear(); }

    // Call it once it knows the graph, and before any pass.
    virtual void allocate() {
        for (auto & [back_end, part] : cells.parts)
            if (!is_dry_run) part.for_moves.allocate(back_end);
    }

    virtual BytesByType memory() const {
        BytesByType sizes;
        for (const auto & [back_end, part] : cells.parts)
            sizes.emplace_back(ggml_backend_get_default_buffer_type(back_end), part.for_moves.size);
        return sizes;
    }

    void begin_pass(const llama_ubatch & pass) override {
        cells.put_in_place();
        slots.clear();
        for (uint32_t index = 0; index < pass.n_seqs; index++)
            slots.push_back(pass.seq_id[index * pass.n_seq_tokens][0]);
    }

    void edit(llm_graph_result & graph, bool will_run) override {
        const Writes writes(nodes_of(graph), cells);
        if (!writes.are_known() || !can_take_over(writes.of_states)) {
            if (knows_the_graph) GGML_ABORT("a recurrent graph has changed its form between two passes");
            return;
        }
        for (Tensor * move : writes.moves) erase(move);
        take_over(writes.of_states, will_run);
        knows_the_graph = true;
    }

    // Drops a slot's tokens from this position on, if they are pending. libllama then has none to refuse.
    void take_back(int slot, llama_pos position) {
        if (!position || !n_pending[slot]) return forget(slot);
        llama_pos & last = cells.cache.cells[cells.cell_of(slot)].pos;
        if (const int n_dropped = last + 1 - position; 0 < n_dropped && n_dropped <= n_pending[slot])
            n_pending[slot] -= n_dropped, last -= n_dropped;
    }

    // Replays a slot's pending tokens now, so that the cache holds all of its state.
    virtual void settle(int slot) = 0;
    void forget(int slot) { n_pending[slot] = 0; }

protected:
    Cells cells;
    const int max_drafted;
    std::vector<int> n_pending;  // by slot
    std::vector<int> slots;      // of the last pass, in order
    const bool is_dry_run;

    // A prompt's short chunk is taken for a draft too, since it may share its pass with one.
    int n_drafted_among(int64_t n_tokens) const { return n_tokens - 1 <= max_drafted ? n_tokens - 1 : 0; }

    // Back ends fuse a scan with the copy that follows it, even if that is switched off.
    static void erase(Tensor * write) { write->op = GGML_OP_VIEW; }

    virtual bool can_take_over(const std::vector<Write> &) const = 0;
    virtual void take_over(const std::vector<Write> &, bool will_run) = 0;
};

}  // namespace paceline
