// How to read memory so that a core draws the most from it. It changes no result.
#pragma once

namespace paceline {

struct Walk {
    int n_streams;    // side by side, each contiguous; a power of two
    int ahead_bytes;  // in each
    bool into_l2;     // and not L1, whose few miss buffers a far prefetch would hold for long

    inline __attribute__((always_inline)) void prefetch(const void * line) const {
        if (into_l2) __builtin_prefetch(line, 0, 2);
        else __builtin_prefetch(line);
    }
};

constexpr int MOST_STREAMS = 8;

// Intel's prefetchers keep only so many reads in flight for one stream, so eight draw about a third
// more than one. Zen 4 and 5 do best with few streams, fetched from far ahead: by half again.
inline Walk best_walk() {
#if defined(__x86_64__)
    if (__builtin_cpu_is("amd")) return {2, 3072, true};
#endif
    return {MOST_STREAMS, 256, false};
}

}  // namespace paceline
