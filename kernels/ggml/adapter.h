// This is what the parts of the adapter share: the selected kernels, and ggml's tensors and threads in our terms.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>

#include "ggml/imports.h"
#include "kernels.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace paceline {

using ggml::Tensor;

inline const Kernels * kernels = nullptr;  // While this is null, the hook declines everything.
inline Backlog backlogs[MAX_THREADS];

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

inline Team team_of(const ggml::ComputeParams * params, int n_planned) {
    return {params->ith, params->nth, n_planned, backlogs, imports.barrier, params->threadpool};
}

// Describes a product that the flat kernels take, and otherwise returns nothing.
std::optional<MatMul> as_flat_product(const Tensor * op);

}  // namespace paceline
