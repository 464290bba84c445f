// These switch the flat kernels into ggml's CPU back end. They are a property of the process.
#pragma once

#include "ggml/adapter.h"

namespace paceline {

// Registers the kernels, which stay idle until they are selected, and returns the buffer type of packed weights.
// Call it once, before any model is loaded, because ggml copies the list of buffer types at the first load.
ggml_backend_buffer_type_t install_kernels(const CpuHook &);

// Switches to usable instruction set `index`, or turns the kernels off for -1. Weights that were packed before
// the switch are no longer usable.
void select_kernels(int index);

// Drops all packed copies of weights. They are made again as graphs need them, up to `most_bytes` in all.
void reset_copies(size_t most_bytes);
size_t n_bytes_copied();

bool is_flat_attention(const Tensor * op);

// Returns a count that grows whenever the kernels leave a graph's mat-mul or attention to ggml.
int64_t count_declined();

}  // namespace paceline
