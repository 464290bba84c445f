// The graph of one step of an MTP head, and copies of it for further steps.
#pragma once

#include <unordered_map>

#include "ggml/editor.h"

namespace paceline {

// What a step reads, apart from the inputs that are the same for all steps.
struct StepInputs {
    Tensor * embeddings = nullptr;  // [width, rows], gathered by token
    Tensor * hidden = nullptr;      // [width, rows]
    Tensor * output_rows = nullptr;
};

struct HeadGraph {
    std::vector<Tensor *> nodes;
    StepInputs inputs;
    Tensor *logits, *hidden_output;

    explicit HeadGraph(const llm_graph_result & graph)
        : logits(graph.t_logits), hidden_output(graph.t_h_nextn) {
        const std::span<Tensor *> all = nodes_of(graph);
        nodes.assign(all.begin(), all.end());
        for (const auto & input : graph.inputs) {
            if (auto * rows = dynamic_cast<llm_graph_input_out_ids *>(input.get()))
                inputs.output_rows = rows->out_ids;
            if (auto * own = dynamic_cast<llm_graph_input_embd_h *>(input.get()))
                inputs.hidden = own->h, inputs.embeddings = only_reader(own->tokens);
        }
    }

    bool is_known() const {
        const auto is_computed = [](const Tensor * op) { return op->flags & GGML_TENSOR_FLAG_COMPUTE; };
        return inputs.embeddings && inputs.embeddings->op == GGML_OP_GET_ROWS &&
               inputs.embeddings->src[0]->buffer && inputs.output_rows && hidden_output &&
               hidden_output->ne[0] == inputs.hidden->ne[0] &&
               std::all_of(nodes.begin(), nodes.end(), is_computed);
    }

    // Adds every op again, on other inputs. Returns the logits, which are not yet in the graph, and the hidden rows.
    std::pair<Tensor *, Tensor *> add_copy(llm_graph_result & graph, const StepInputs & other) const {
        std::unordered_map<const Tensor *, Tensor *> copies = {{inputs.embeddings, other.embeddings},
                                                               {inputs.hidden, other.hidden},
                                                               {inputs.output_rows, other.output_rows}};
        const auto copy_of = [&](Tensor * tensor) {
            return copies.contains(tensor) ? copies[tensor] : tensor;
        };
        for (Tensor * op : nodes) {
            if (copies.contains(op)) continue;
            Tensor * copy = copies[op] = ggml_dup_tensor(graph.get_ctx(), op);
            *copy = *op, copy->flags = 0;
            for (Tensor *& source : copy->src) source = copy_of(source);
            if (op->view_src) copy->view_src = root_of(copy_of(op->view_src));
            if (op != logits) ggml_build_forward_expand(graph.get_gf(), copy);
        }
        return {copies.at(logits), copies.at(hidden_output)};
    }

private:
    Tensor * only_reader(const Tensor * input) const {
        const auto reads = [&](const Tensor * op) {
            return std::count(op->src, op->src + GGML_MAX_SRC, input);
        };
        return std::count_if(nodes.begin(), nodes.end(), reads) == 1
                   ? *std::find_if(nodes.begin(), nodes.end(), reads)
                   : nullptr;
    }
};

}  // namespace paceline
