// This editor lets one pass of a head take several steps, so that the host waits only once for a whole draft.
//
// The pass has a row for each position that the steps will reach. Every step runs all rows, and scores one row of each
// slot. The device then draws a token as the host would, and writes its embedding and the step's hidden row into the
// slot's next row. Later rows are masked from earlier ones, so what they held until then does not matter.
#pragma once

#include "ggml/picks/draw.h"
#include "ggml/picks/head_graph.h"
#include "ggml/picks/top_k.h"
#include "host/host.h"

namespace paceline {

// One slot's part of a pass.
struct SlotSteps {
    std::vector<int32_t> rows;        // of the pass, that each step scores
    std::vector<int32_t> noise_rows;  // for each step but the last
    float temperature, top_p, min_p;
};

class HeadSteps : public TopK {
public:
    std::vector<SlotSteps> next;  // If it is empty, the pass is an ordinary one.
    int64_t most_steps = 0;       // that a graph has room for. It is 0 if the graph is of an unknown form.

    using TopK::TopK;

    void close() override { TopK::close(), tables.buffer.reset(); }

    BytesByType memory() const override {
        BytesByType sizes = TopK::memory();
        sizes.emplace_back(sizes[0].first, tables.size);
        return sizes;
    }

    // Puts the embeddings of the present columns on the device, with room for so many rows of their noise.
    // Returns whether it could. Several steps in a pass need those columns.
    bool make_tables(int64_t n_noise_rows, bool is_dry_run) {
        tabled = columns;
        const int64_t n_columns =
            columns.n_leading ? columns.n_leading + columns.n_later : all_embeddings->ne[1];
        const ggml_context_ptr arena(ggml_init({4 * ggml_tensor_overhead(), nullptr, true}));
        embeddings = *ggml_new_tensor_2d(arena.get(), all_embeddings->type, all_embeddings->ne[0], n_columns);
        noise = *ggml_new_tensor_2d(arena.get(), GGML_TYPE_F16, n_columns, n_noise_rows);
        Tensor * gather =
            ggml_get_rows(arena.get(), &embeddings, ggml_new_tensor_1d(arena.get(), GGML_TYPE_I32, 1));
        if (!ggml_backend_supports_op(back_end, gather)) return false;
        tables.count(ggml_nbytes(&embeddings)), tables.count(ggml_nbytes(&noise));
        if (is_dry_run) return true;
        tables.allocate(back_end), ggml_backend_buffer_clear(tables.buffer.get(), 0);
        tables.place(&embeddings), tables.place(&noise);
        copy_embeddings(0, 0, n_columns - columns.n_later);
        copy_embeddings(columns.later_start, columns.n_leading, columns.n_later);
        return true;
    }

    void write_noise(int64_t row, uint64_t key) {
        std::vector<uint16_t> values(noise.ne[0]);
        const std::span<uint16_t> all = values;
        const int64_t n_leading = values.size() - tabled.n_later;
        rough_noise(key, 0, all.first(n_leading)),
            rough_noise(key, tabled.later_start, all.subspan(n_leading));
        ggml_backend_tensor_set(&noise, values.data(), row * noise.nb[1], noise.nb[1]);
    }

private:
    static constexpr int64_t N_OWN_TENSORS = 48;  // at most, for each step
    static constexpr int64_t N_FILTERS = 3;

    const Tensor * all_embeddings = nullptr;
    Columns tabled;
    Workspace tables;
    Tensor embeddings = {}, noise = {};

    size_t n_steps() const { return next.empty() ? 0 : next[0].rows.size(); }

    void copy_embeddings(int64_t first_token, int64_t first_column, int64_t count) {
        constexpr int64_t AT_ONCE = 4096;
        std::vector<char> rows;
        for (int64_t n_done = 0; n_done < count; n_done += AT_ONCE) {
            rows.resize(std::min(AT_ONCE, count - n_done) * embeddings.nb[1]);
            ggml_backend_tensor_get(all_embeddings, rows.data(), (first_token + n_done) * embeddings.nb[1],
                                    rows.size());
            ggml_backend_tensor_set(&embeddings, rows.data(), (first_column + n_done) * embeddings.nb[1],
                                    rows.size());
        }
    }

    void add_nodes(llm_graph_result & graph) override {
        const HeadGraph head(graph);
        if (!all_embeddings && head.is_known()) {
            all_embeddings = head.inputs.embeddings->src[0];
            const int64_t n_made =
                ggml_used_mem(graph.get_ctx()) - ggml_graph_overhead_custom(graph.get_max_nodes(), false);
            most_steps = graph.get_max_nodes() /
                         (n_made / ggml_tensor_overhead() + graph.get_gf()->n_leafs + N_OWN_TENSORS);
        }
        Found best = add_top_k(graph, head.logits);
        Tensor *row_lists = nullptr, *filters = nullptr;
        if (is_for_a_pass && n_steps() > 1) {
            const int64_t length = GGML_PAD(next.size(), Workspace::ALIGNMENT / sizeof(float));
            ggml_set_input(row_lists =
                               ggml_new_tensor_2d(graph.get_ctx(), GGML_TYPE_I32, length, 2 * n_steps()));
            ggml_set_input(filters = ggml_new_tensor_2d(graph.get_ctx(), GGML_TYPE_F32, length, N_FILTERS));
            add_further_steps(graph, head, best, row_lists, filters);
        }
        graph.inputs.push_back(std::make_unique<GraphInput>(
            [this, n_built = n_steps()] {
                return std::max<size_t>(n_built, 1) == std::max<size_t>(n_steps(), 1);
            },
            [=, this, first_rows = head.inputs.output_rows] { fill(first_rows, row_lists, filters); }));
    }

    void add_further_steps(llm_graph_result & graph, const HeadGraph & head, Found best, Tensor * row_lists,
                           Tensor * filters) {
        ggml_context * arena = graph.get_ctx();
        const int64_t n_slots = next.size(), count = best.columns->ne[0];
        // Each input goes to the device in one copy, and is taken apart there.
        row_lists = ggml_cont(arena, row_lists), filters = ggml_cont(arena, filters);
        const auto line = [&](Tensor * of, int64_t index) {
            return ggml_view_1d(arena, of, n_slots, index * of->nb[1]);
        };
        const auto filter = [&](int index) {
            return ggml_reshape_3d(arena, line(filters, index), 1, 1, n_slots);
        };
        const DrawInputs draw_inputs = {filter(0), filter(1), filter(2)};
        Tensor *embedding_table = ggml_dup_tensor(arena, &embeddings),
               *noise_table = ggml_dup_tensor(arena, &noise);
        *embedding_table = embeddings, *noise_table = noise;

        StepInputs inputs = {ggml_cont(arena, head.inputs.embeddings), ggml_cont(arena, head.inputs.hidden),
                             line(row_lists, 0)};
        Tensor * hidden = head.hidden_output;
        for (size_t step = 1; step < n_steps(); step++) {
            Tensor * all_noise = ggml_get_rows(arena, noise_table, line(row_lists, 2 * step - 1));
            all_noise = ggml_reshape_3d(arena, all_noise, 1, noise.ne[0], n_slots);
            Tensor * places =
                add_draw(arena, best.logits, ggml_get_rows(arena, all_noise, best.columns), draw_inputs);
            Tensor * picks = ggml_get_rows(arena, ggml_reshape_3d(arena, best.columns, 1, count, n_slots),
                                           ggml_reshape_2d(arena, places, 1, n_slots));
            found.back().picks = gathered(graph, picks = ggml_reshape_1d(arena, picks, n_slots));

            if (hidden->ne[1] > n_slots) hidden = ggml_get_rows(arena, hidden, inputs.output_rows);
            Tensor * rows = line(row_lists, 2 * step);
            inputs = {
                ggml_set_rows(arena, inputs.embeddings, ggml_get_rows(arena, embedding_table, picks), rows),
                ggml_set_rows(arena, inputs.hidden, hidden, rows), rows};
            Tensor * step_logits;
            std::tie(step_logits, hidden) = head.add_copy(graph, inputs);
            best = add_top_k(graph, step_logits);
        }
    }

    // Inputs lie in the host's memory.
    void fill(Tensor * first_rows, Tensor * row_lists, Tensor * filters) const {
        for (size_t slot = 0; slot < next.size(); slot++) {
            const SlotSteps & own = next[slot];
            view_of(first_rows).row<int32_t>(0)[slot] = own.rows[0];
            if (!row_lists) continue;
            for (size_t step = 0; step < n_steps(); step++) {
                view_of(row_lists).row<int32_t>(2 * step)[slot] = own.rows[step];
                if (step) view_of(row_lists).row<int32_t>(2 * step - 1)[slot] = own.noise_rows[step - 1];
            }
            const float widest_gap = own.min_p > 0 ? -std::log(std::min(own.min_p, 1.0f)) : 1e4f;
            const float values[N_FILTERS] = {own.temperature, std::clamp(own.top_p, 1e-6f, 0.9999f),
                                             widest_gap};
            for (int index = 0; index < N_FILTERS; index++)
                view_of(filters).row<float>(index)[slot] = values[index];
        }
    }
};

}  // namespace paceline
