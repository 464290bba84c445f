// An editor sees each graph of one context before its memory is planned. It may switch ops off, and claim
// ops to compute in a way of its own.
#pragma once

#include <span>

#include "ggml/adapter.h"

namespace paceline {

class Editor : public ggml::TensorTraits {
public:
    // `backend` is the context's CPU back end. It must outlive the editor.
    explicit Editor(ggml::Backend * backend);
    ~Editor() override;

    virtual void edit(std::span<Tensor *> nodes) = 0;
    virtual size_t n_bytes() const = 0;  // of the memory that it holds

    // Returns the editor that has claimed an op of one of the two kinds that can be claimed, or null.
    static Editor * of(const Tensor * op) {
        Editor * editor = nullptr;
        if (op->op == ggml::MUL_MAT || op->op == ggml::GATED_DELTA_NET)
            std::memcpy(&editor, op->op_params + CLAIM, sizeof editor);
        return editor;
    }

protected:
    void claim(Tensor * op) {
        Editor * editor = this;
        std::memcpy(op->op_params + CLAIM, &editor, sizeof editor);
    }

private:
    static constexpr int CLAIM = 14;  // ggml leaves the last two parameters of those ops at zero.
    ggml::Backend * const backend;
};

}  // namespace paceline
