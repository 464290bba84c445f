// This loop only reads memory. The benchmark uses its speed as the ceiling for a pass.
#include <cstddef>
#include <cstdint>

#include "host/host.h"
#include "walk.h"

int paceline::read_through(const uint8_t * memory, size_t size) {
    const Walk walk = best_walk();
    const size_t n_streams = walk.n_streams * 3 / 2;
    // The length is seldom a power of two, so the streams fall in different cache sets.
    const size_t length = size / n_streams;
    uint8_t seen = 0;
    for (size_t at = 0; at < length; at += 64) {
        for (size_t stream = 0; stream < n_streams; stream++) {
            walk.prefetch(memory + stream * length + at + 2 * walk.ahead_bytes);
            seen ^= memory[stream * length + at];
        }
    }
    return seen;
}
