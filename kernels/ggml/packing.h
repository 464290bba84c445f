// Packing a whole tensor, on all the threads that loading may use.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <memory>

#include "arena.h"
#include "kernels.h"
#include "parallel.h"

namespace paceline {

// Streaming through small pages costs a TLB miss every 4 KB.
inline void prefer_huge_pages([[maybe_unused]] void * memory, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
    madvise(reinterpret_cast<void *>(uintptr_t(memory) & ~uintptr_t(4095)), size, MADV_HUGEPAGE);
#endif
}

// The system takes longer to clear new pages than packing takes to fill them, so they are cleared while the
// file is being read. This changes no byte, and so does no harm if the memory is freed meanwhile.
inline void populate_in_background([[maybe_unused]] void * memory, [[maybe_unused]] size_t size) {
#ifdef MADV_POPULATE_WRITE
    constexpr size_t PIECE = 16 << 20;  // Other threads' calls of mmap wait for a piece to end.
    const uintptr_t start = round_up(uintptr_t(memory), PIECE), end = uintptr_t(memory) + size;
    for (int rank = 0; rank < n_loading_threads && start + (rank + 1) * PIECE <= end; rank++) {
        std::thread([=, step = n_loading_threads * PIECE] {
            for (uintptr_t at = start + rank * PIECE; at + PIECE <= end; at += step)
                if (madvise(reinterpret_cast<void *>(at), PIECE, MADV_POPULATE_WRITE)) return;
        }).detach();
    }
#endif
}

inline void pack_all(const MatMulKernel & kernel, Format format, const View & weights, void * to) {
    // Each thread has one long part, since threads that first touch the same huge page wait for each other.
    constexpr int64_t LEAST_BYTES = 1 << 20;
    const int n_parts =
        std::min<int64_t>(n_loading_threads, ceil_div(kernel.packed_bytes(format, weights), LEAST_BYTES));
    in_parallel(n_parts,
                [&](int part) { kernel.pack(format, weights, static_cast<uint8_t *>(to), part, n_parts); });
}

using PackedCopy = std::unique_ptr<char, decltype(&std::free)>;

// The copy is null if there is no memory for it.
inline PackedCopy packed_copy(const MatMulKernel & kernel, Format format, const View & weights) {
    constexpr size_t ALIGNMENT = 64;
    const size_t size = round_up(kernel.packed_bytes(format, weights), ALIGNMENT);
    PackedCopy copy(static_cast<char *>(std::aligned_alloc(ALIGNMENT, size)), std::free);
    if (copy) {
        prefer_huge_pages(copy.get(), size);
        pack_all(kernel, format, weights, copy.get());
    }
    return copy;
}

}  // namespace paceline
