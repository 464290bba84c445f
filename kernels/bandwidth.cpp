// Reading memory and doing nothing else: the ceiling that the benchmark holds a pass against.
#include <cstddef>
#include <cstdint>

// Several streams at once keep more reads in flight than one can.
extern "C" __attribute__((visibility("default"))) int paceline_read_through(const uint8_t * memory, size_t size) {
    constexpr size_t LINE = 64, STREAMS = 4, AHEAD = 4096;
    const size_t length = size / STREAMS;
    uint8_t seen = 0;
    for (size_t at = 0; at < length; at += LINE) {
        for (size_t stream = 0; stream < STREAMS; stream++) {
            __builtin_prefetch(memory + stream * length + at + AHEAD, 0, 2);
            seen ^= memory[stream * length + at];
        }
    }
    return seen;
}
