// A head reads a prompt only to fill its cache. libllama still runs its attention and its feed-forward block on every
// row, which is nearly all of the work. In a pass with no outputs, this editor switches off whatever no cache needs.
#pragma once

#include <string_view>
#include <unordered_set>

#include "ggml/editor.h"

namespace paceline {

class Pruner : public Editor {
public:
    using Editor::Editor;

    void edit(llm_graph_result & built, bool) override {
        const std::span<Tensor *> graph = nodes_of(built);
        const auto has_no_logits = [](const Tensor * op) {
            return op->name == std::string_view("result_output") && ggml_is_empty(op);
        };
        if (std::none_of(graph.begin(), graph.end(), has_no_logits)) return;
        // An op that writes in place changes a tensor which others may read by its own name, so roots are tracked.
        std::unordered_set<const Tensor *> needed;
        for (size_t i = graph.size(); i--;) {
            Tensor * op = graph[i];
            if (!writes_to_a_cache(op) && !needed.contains(root_of(op))) {
                switch_off(op);
                continue;
            }
            for (Tensor * source : op->src)
                if (source) needed.insert(root_of(source));
        }
    }

private:
    // Only what outlasts the pass has its memory before the graph is planned. Of that, the hidden rows that stay on
    // a device are outputs.
    static bool writes_to_a_cache(Tensor * op) {
        const Tensor * written = root_of(op);
        return written->buffer && !ggml_op_is_empty(op->op) &&
               written->name != std::string_view("h_nextn_dev");
    }
};

}  // namespace paceline
