// Beside a GPU, weights in main memory must keep GGUF's layout, or ggml would not send it their prefills.
// Packed ones are faster to multiply, so each gets a packed copy for as long as there is memory for it.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <unordered_map>

#include "arena.h"
#include "kernels.h"

namespace paceline {

// Streaming through small pages costs a TLB miss every 4 KB.
inline void prefer_huge_pages([[maybe_unused]] void * memory, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
    madvise(reinterpret_cast<void *>(uintptr_t(memory) & ~uintptr_t(4095)), size, MADV_HUGEPAGE);
#endif
}

// Copies are made while a graph is planned, by one thread, and are only read while it is computed.
class PackedCopies {
public:
    size_t most_bytes = 0, n_bytes = 0;

    void make_if_room(const MatMulKernel & kernel, const MatMul & product) {
        const size_t size = round_up(kernel.packed_bytes(product.format, product.weights), ALIGNMENT);
        if (n_bytes + size > most_bytes || of(product.weights)) return;
        if (Memory copy{static_cast<char *>(std::aligned_alloc(ALIGNMENT, size))}) {
            prefer_huge_pages(copy.get(), size);
            kernel.pack(product.format, product.weights, reinterpret_cast<uint8_t *>(copy.get()));
            copies[product.weights.data] = std::move(copy);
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
    static constexpr size_t ALIGNMENT = 64;
    struct Free {
        void operator()(char * memory) const { std::free(memory); }
    };
    using Memory = std::unique_ptr<char, Free>;
    std::unordered_map<const void *, Memory> copies;
};

}  // namespace paceline
