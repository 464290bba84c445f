// A walk is the pattern of reads and prefetches that gives a core the most bandwidth. It changes no result.
#pragma once

namespace paceline {

struct Walk {
    int n_streams;    // This many contiguous streams are read side by side. It is a power of two.
    int ahead_bytes;  // Each stream is prefetched this far ahead.
    // If set, prefetches go to L2. A far prefetch into L1 would hold one of its few miss buffers for long.
    bool into_l2;

    inline __attribute__((always_inline)) void prefetch(const void * line) const {
        if (into_l2) __builtin_prefetch(line, 0, 2);
        else __builtin_prefetch(line);
    }
};

constexpr int MOST_STREAMS = 8;

inline bool is_amd() {
#if defined(__x86_64__)
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

// Intel's prefetchers limit the reads in flight for one stream, so eight streams give about a third
// more bandwidth than one. Zen 4 and 5 do best with few streams that are prefetched from far ahead,
// which gives them about half as much again.
inline Walk best_walk() { return is_amd() ? Walk{2, 3072, true} : Walk{MOST_STREAMS, 256, false}; }

}  // namespace paceline
