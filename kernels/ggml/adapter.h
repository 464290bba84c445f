// This is what the parts of the adapter share: the selected kernels, and ggml's tensors and threads in our terms.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "ggml-backend-impl.h"
#include "hooks/cpu.h"
#include "kernels.h"

namespace paceline {

using Tensor = ggml_tensor;

inline const Kernels * kernels = nullptr;  // While this is null, the hook declines everything.
inline const CpuHook * cpu = nullptr;
inline Backlog backlogs[MAX_THREADS];

// Computes ops of one kind, in ggml's place.
struct Operation {
    virtual ~Operation() = default;
    virtual size_t scratch_bytes(const Tensor * op, int n_threads) = 0;
    virtual void run(Tensor * op, const Team &, void * scratch) = 0;
};

#define SAME_TYPE(name, id) static_assert(id == GGML_TYPE_##name);
GGUF_FORMATS(SAME_TYPE)
#undef SAME_TYPE

inline float float_parameter(const Tensor * op, int index) {
    return std::bit_cast<float>(op->op_params[index]);
}

inline Format format_of(const Tensor * tensor) { return Format(tensor->type); }

inline View view_of(const Tensor * tensor) {
    View view;
    if (tensor) {
        view.data = static_cast<char *>(tensor->data);
        std::copy_n(tensor->ne, 4, view.shape);
        std::copy_n(tensor->nb, 4, view.stride);
    }
    return view;
}

// Returns the tensor whose memory this one is, or is a view of.
inline Tensor * root_of(Tensor * tensor) { return tensor->view_src ? tensor->view_src : tensor; }

// Describes a product that the flat kernels take, and otherwise returns nothing.
std::optional<MatMul> as_flat_product(const Tensor * op);

}  // namespace paceline
