// Finds the best few of a row of logits, in one pass over it.
#include <algorithm>
#include <cstdint>
#include <limits>

#include "host/host.h"

#if defined(__x86_64__) && defined(__GLIBC__)
#define WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

namespace paceline {
namespace {

constexpr int64_t RUN = 64;

// Returns the start of the first run from `start` on that has a value above `floor`, or that is not whole.
WIDEST_VECTORS int64_t next_run(const float * values, int64_t start, int64_t size, float floor) {
    for (; start + RUN <= size; start += RUN) {
        int n_above = 0;
        _Pragma("GCC unroll 1")  // Otherwise the loop is unrolled before it can be vectorised.
        for (int64_t i = 0; i < RUN; i++) n_above += values[start + i] > floor;
        if (n_above) break;
    }
    return start;
}

}  // namespace

std::vector<int64_t> top(std::span<const float> row, int64_t count) {
    const float * const values = row.data();
    const int64_t size = row.size();
    std::vector<int64_t> best(count = std::min(count, size));
    int64_t * const ids = best.data();
    const auto better = [values](int64_t a, int64_t b) {
        return values[a] > values[b] || (values[a] == values[b] && a < b);
    };
    float floor = -std::numeric_limits<float>::infinity();
    int64_t n_kept = 0;  // They form a heap in `ids`, with the worst on top.
    for (int64_t start = 0; count > 0 && (start = next_run(values, start, size, floor)) < size;
         start += RUN) {
        for (int64_t id = start; id < std::min(size, start + RUN); id++) {
            if (!(values[id] > floor)) continue;
            if (n_kept == count) std::pop_heap(ids, ids + n_kept--, better);
            ids[n_kept++] = id;
            std::push_heap(ids, ids + n_kept, better);
            if (n_kept == count) floor = values[ids[0]];
        }
    }
    std::sort_heap(ids, ids + n_kept, better);
    best.resize(n_kept);
    return best;
}

}  // namespace paceline
