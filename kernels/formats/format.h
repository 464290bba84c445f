// What the weight formats share.
//
// Weights are packed in tiles of LANES weight rows, one to a lane. A packed block holds the same
// block of 32 weights from each, field by field, so that one load fetches a field for every lane.
// A format gives:
//
//   Codes                     how to read the bytes that `quad` returns
//   BYTES                     the size of one row's block
//   pack(block, lane, packed) moves a GGUF block into its lane
//   scale(packed)             each lane's multiplier
//   quad(packed, j)           each lane's codes 4j to 4j + 3, a byte each
//   floats(row, i)            elements i to i + LANES of an unpacked row, for KV caches
#pragma once

#include "vector.h"

namespace paceline::ISA {

constexpr int BLOCK = 32;

// Copies `count` items of SIZE bytes into one lane of as many consecutive vectors.
template <int SIZE> INLINE void interleave(const uint8_t * from, int count, int lane, uint8_t * to) {
    for (int i = 0; i < count; i++) std::memcpy(to + (i * LANES + lane) * SIZE, from + i * SIZE, SIZE);
}

// A half-float scale followed by the codes.
template <int CODE_BYTES> struct ScaledBlock {
    static constexpr int BYTES = 2 + CODE_BYTES;

    static void pack(const uint8_t * block, int lane, uint8_t * packed) {
        interleave<2>(block, 1, lane, packed);
        interleave<4>(block + 2, CODE_BYTES / 4, lane, packed + 2 * LANES);
    }
    static INLINE Floats scale(const uint8_t * packed) { return from_halves(packed); }
    static INLINE Ints codes(const uint8_t * packed, int i) { return load<Ints>(packed + 2 * LANES + i * VECTOR_BYTES); }
};

}  // namespace paceline::ISA
