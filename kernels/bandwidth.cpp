// Reading memory and doing nothing else: the ceiling that the benchmark holds a pass against.
#include <cstddef>
#include <cstdint>

// Several streams at once keep more reads in flight than one can.
extern "C" __attribute__((visibility("default"))) int paceline_read_through(const uint8_t * memory, size_t size) {
    constexpr size_t LINE = 64, STREAMS = 12, AHEAD = 512;
    const size_t length = size / STREAMS;  // seldom a power of two, so the streams fall in different cache sets
    uint8_t seen = 0;
    for (size_t at = 0; at < length; at += LINE) {
        for (size_t stream = 0; stream < STREAMS; stream++) {
            __builtin_prefetch(memory + stream * length + at + AHEAD);
            seen ^= memory[stream * length + at];
        }
    }
    return seen;
}
