// An editor sees each graph of one context before its memory is planned. It may add ops, switch
// them off, and claim them to compute on the CPU in a way of its own.
#pragma once

#include <span>

#include "ggml-impl.h"
#include "ggml/adapter.h"
#include "llama-graph.h"

namespace paceline {

inline std::span<Tensor *> nodes_of(const llm_graph_result & graph) {
    return {ggml_graph_nodes(graph.get_gf()), size_t(ggml_graph_n_nodes(graph.get_gf()))};
}

class Editor : public Operation {
public:
    explicit Editor(const llama_context *);
    Editor(const Editor &) = delete;
    ~Editor() override { Editor::close(); }

    // The context's last graph may still point to the editor, so it must run no further pass of that graph.
    virtual void close();
    virtual void begin_pass(const llama_ubatch &) {}  // If the pass needs a new graph, `edit` follows.
    virtual void edit(llm_graph_result &, bool will_run) = 0;  // Some graphs only plan memory.

    size_t scratch_bytes(const Tensor *, int) override { return 0; }
    void run(Tensor *, const Team &, void *) override {}

    // Returns the editor that has claimed an op, or null.
    static Editor * of(const Tensor * op) {
        Editor * editor = nullptr;
        if (can_be_claimed(op)) std::memcpy(&editor, op->op_params + CLAIM, sizeof editor);
        return editor;
    }

protected:
    static void switch_off(Tensor * op) { op->flags &= ~GGML_TENSOR_FLAG_COMPUTE; }

    void claim(Tensor * op) {
        GGML_ASSERT(can_be_claimed(op) && !of(op));
        Editor * editor = this;
        std::memcpy(op->op_params + CLAIM, &editor, sizeof editor);
    }

private:
    // ggml leaves the last parameters of these two kinds of op at zero.
    static constexpr int CLAIM = (GGML_MAX_OP_PARAMS - sizeof(void *)) / sizeof(int32_t);
    static bool can_be_claimed(const Tensor * op) {
        return op->op == GGML_OP_MUL_MAT || op->op == GGML_OP_GATED_DELTA_NET;
    }
};

}  // namespace paceline
