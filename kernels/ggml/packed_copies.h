// Beside a GPU, weights in main memory must keep GGUF's layout, or ggml would not send it their prefills.
// Packed ones are faster to multiply, so each gets a packed copy for as long as there is memory for it.
#pragma once

#include <unordered_map>

#include "ggml/packing.h"

namespace paceline {

// Copies are made while a graph is planned, by one thread, and are only read while it is computed.
class PackedCopies {
public:
    size_t most_bytes = 0, n_bytes = 0;

    void make_if_room(const MatMulKernel & kernel, const MatMul & product) {
        const size_t size = kernel.packed_bytes(product.format, product.weights);
        if (n_bytes + size > most_bytes || of(product.weights)) return;
        if (PackedCopy copy = packed_copy(kernel, product.format, product.weights)) {
            copies.emplace(product.weights.data, std::move(copy));
            n_bytes += size;
        }
    }

    char * of(const View & weights) const {
        const auto found = copies.find(weights.data);
        return found == copies.end() ? nullptr : found->second.get();
    }

    // Call this when any weights are freed, since others may then come to have their address.
    void drop() { copies.clear(), n_bytes = 0; }

private:
    std::unordered_map<const void *, PackedCopy> copies;
};

}  // namespace paceline
