// Finds where a context's output matrix lies. Flags, fitting and a back end's own limits all have a say in that,
// and a head may have its own matrix or borrow one, so only a graph can tell.
#include "ggml/adapter.h"

namespace paceline {

// Returns the buffer type of the weights in the last product that leads to these logits, or null.
EXPORT ggml::BufferType * paceline_output_buffers(Tensor * logits) {
    for (Tensor * op = logits; op; op = op->src[0]) {
        if (op->op != ggml::MUL_MAT) continue;
        const ggml::Buffer * buffer = root_of(op->src[0])->buffer;
        return buffer ? buffer->buft : nullptr;
    }
    return nullptr;
}

}  // namespace paceline
