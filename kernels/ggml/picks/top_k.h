// This editor has the device find the best logits of all of a pass's rows, and keeps libllama from copying the rest.
#pragma once

#include <functional>
#include <numeric>

#include "ggml/editor.h"
#include "ggml/side_graph.h"

namespace paceline {

// The tokens that get logits: the leading ones, and then one more run. With no leading ones, all do.
struct Columns {
    int64_t n_leading = 0, later_start = 0, n_later = 0;

    bool operator==(const Columns &) const = default;
    int32_t token_of(int32_t column) const {
        return n_leading && column >= n_leading ? column - n_leading + later_start : column;
    }
};

// libllama asks each input of a graph whether the graph still serves, and has it fill itself before each pass.
struct GraphInput : llm_graph_input_i {
    std::function<bool()> serves;
    std::function<void()> fill;

    GraphInput(std::function<bool()> serves, std::function<void()> fill) : serves(serves), fill(fill) {}
    bool can_reuse(const llm_graph_params &) override { return serves(); }
    void set_input(const llama_ubatch *) override { fill(); }
};

class TopK : public Editor {
public:
    using Best = std::pair<std::vector<int32_t>, std::vector<float>>;

    Columns columns;
    bool can_shortlist = false;  // whether the logits are a plain product with the output matrix
    Tensor * logits = nullptr;   // of the last pass, and of its first step

    // The results are gathered on the device of this buffer type, so that one copy brings them all.
    TopK(const llama_context * context, ggml_backend_buffer_type_t buffers, int64_t count, int64_t most_rows,
         int64_t most_steps)
        : Editor(context), back_end(back_end_of(context, buffers)), count(count) {
        for (int64_t step = 0; step < most_steps; step++) {
            for (int64_t n_values : {count, count, int64_t(1)})
                results.count(most_rows * n_values * sizeof(float));
        }
        if (!context->get_model().no_alloc()) results.allocate(back_end);
    }

    void close() override { Editor::close(), results.buffer.reset(); }
    virtual BytesByType memory() const {
        return {{ggml_backend_get_default_buffer_type(back_end), results.size}};
    }

    void edit(llm_graph_result & graph, bool will_run) override {
        if (!graph.t_logits) return;
        can_shortlist = graph.t_logits->op == GGML_OP_MUL_MAT;
        found.clear(), results.n_used = 0, is_for_a_pass = will_run;
        add_nodes(graph);
        graph.t_logits = nullptr;
        graph.inputs.push_back(
            std::make_unique<GraphInput>([this, built = columns] { return built == columns; }, [] {}));
    }

    // Waits for the pass, and brings its results to the host. Returns their size.
    size_t fetch() {
        Tensor all = detached(found[0].columns);
        all.type = GGML_TYPE_I8, all.ne[0] = results.n_used, all.ne[1] = all.ne[2] = all.ne[3] = 1;
        all.nb[0] = 1, all.nb[1] = all.nb[2] = all.nb[3] = results.n_used;
        on_host.resize(results.n_used);
        ggml_backend_tensor_get(&all, on_host.data(), 0, on_host.size());
        return on_host.size();
    }

    // Returns a row's tokens and logits, best first. Ties go to the lower id.
    Best best(size_t step, int64_t row) const {
        const int64_t size = found.at(step).columns->ne[0];
        const int32_t * places = fetched<int32_t>(found[step].columns) + row * size;
        const float * values = fetched<float>(found[step].logits) + row * size;
        std::vector<std::pair<float, int32_t>> ranked;
        for (int64_t at = 0; at < size; at++)
            ranked.emplace_back(std::isnan(values[at]) ? -INFINITY : -values[at],
                                columns.token_of(places[at]));
        std::sort(ranked.begin(), ranked.end());
        Best sorted;
        for (const auto & [negated, token] : ranked)
            sorted.first.push_back(token), sorted.second.push_back(-negated);
        return sorted;
    }

    // Returns the token from which the device took a further step.
    int32_t pick(size_t step, int64_t row) const {
        return columns.token_of(fetched<int32_t>(found.at(step).picks)[row]);
    }

protected:
    struct Found {
        Tensor *columns, *logits, *picks = nullptr;
    };

    const ggml_backend_t back_end;
    std::vector<Found> found;    // for each step
    bool is_for_a_pass = false;  // whether the graph that is being edited will run

    virtual void add_nodes(llm_graph_result & graph) { add_top_k(graph, graph.t_logits); }

    // Returns the columns [count, rows] and their logits [1, count, rows].
    Found add_top_k(llm_graph_result & graph, Tensor * all_logits) {
        ggml_context * arena = graph.get_ctx();
        Tensor * scored = shortlisted(arena, all_logits);
        if (found.empty()) logits = scored;
        Tensor * best = ggml_top_k(arena, scored, std::min(count, scored->ne[0]));
        Tensor * values =
            ggml_get_rows(arena, ggml_reshape_3d(arena, scored, 1, scored->ne[0], scored->ne[1]), best);
        found.push_back({gathered(graph, best), gathered(graph, values)});
        return {best, values};
    }

    Tensor * gathered(llm_graph_result & graph, Tensor * result) {
        Tensor * place = ggml_dup_tensor(graph.get_ctx(), result);
        if (is_for_a_pass) results.place(place);
        ggml_build_forward_expand(graph.get_gf(), ggml_cpy(graph.get_ctx(), result, place));
        return place;
    }

private:
    const int64_t count;
    Workspace results;
    std::vector<char> on_host;

    template <class T> const T * fetched(const Tensor * result) const {
        const auto offset = static_cast<char *>(result->data) - static_cast<char *>(found[0].columns->data);
        return reinterpret_cast<const T *>(on_host.data() + offset);
    }

    // Replaces the product with the output matrix by products with parts of it.
    Tensor * shortlisted(ggml_context * arena, Tensor * all_logits) const {
        if (!columns.n_leading) return all_logits;
        switch_off(all_logits);
        Tensor * weights = all_logits->src[0];
        const auto product = [&](int64_t first, int64_t n_rows) {
            Tensor * part =
                ggml_view_2d(arena, weights, weights->ne[0], n_rows, weights->nb[1], first * weights->nb[1]);
            return ggml_mul_mat(arena, part, all_logits->src[1]);
        };
        Tensor * leading = product(0, columns.n_leading);
        return columns.n_later ? ggml_concat(arena, leading, product(columns.later_start, columns.n_later), 0)
                               : leading;
    }
};

}  // namespace paceline
