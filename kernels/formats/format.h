// What the packed formats are made of.
//
// A format is a struct that holds one unit (a GGUF block) of LANES weight rows, a row to a lane, so
// that one load fetches a field for every lane. A weight is scale * (code - zero) + bias. It gives:
//
//   set(lane, unit)    moves a GGUF block into its lane
//   quad(block, j)     each lane's codes 4j to 4j + 3 of a block of 32, a byte each;
//                      or quads(block, to), all eight at once, where they share work
//   scale(group)       each lane's multiplier for a group of GROUP weights
//   bias(group)        if it has one
#pragma once

#include "vector.h"

namespace paceline::ISA {

template <int UNIT_WEIGHTS, int UNIT_BYTES, int GROUP_WEIGHTS, class CodeKind> struct Shape {
    static constexpr int WEIGHTS = UNIT_WEIGHTS;
    static constexpr int GGUF_BYTES = UNIT_BYTES;
    static constexpr int GROUP = GROUP_WEIGHTS;
    using Codes = CodeKind;
};

template <class F> concept Biased = requires(F format) { format.bias(0); };

// A block's codes in order, on their way from a GGUF block to their planes.
struct BlockCodes {
    uint32_t quads[BLOCK / 4];

    // BITS bits of each of 32 bytes.
    template <int BITS> static INLINE BlockCodes of(const uint8_t * bytes, int shift) {
        BlockCodes codes;
        for (int j = 0; j < 8; j++)
            codes.quads[j] = load<uint32_t>(bytes + 4 * j) >> shift & ((1u << BITS) - 1) * 0x01010101;
        return codes;
    }

    // The low nibbles of 16 bytes, then the high ones.
    static INLINE BlockCodes of_nibbles(const uint8_t * bytes) {
        BlockCodes codes;
        UNROLL
        for (int j = 0; j < 8; j++)
            codes.quads[j] = load<uint32_t>(bytes + j % 4 * 4) >> j / 4 * 4 & 0x0f0f0f0f;
        return codes;
    }

    static INLINE BlockCodes of_bits(uint32_t bits) {
        BlockCodes codes;
        for (int j = 0; j < 8; j++) codes.quads[j] = (bits >> 4 * j & 15) * 0x00204081 & 0x01010101;
        return codes;
    }
};

// BITS bits of each code of a block.
template <int BITS> struct Plane {
    uint8_t words[BITS][LANES][4];

    INLINE void set(int lane, const BlockCodes & codes) {
        uint32_t packed[BITS] = {};
        UNROLL
        for (int j = 0; j < 8; j++) packed[j % BITS] |= codes.quads[j] << j / BITS * BITS;
        UNROLL
        for (int i = 0; i < BITS; i++) store(words[i][lane], packed[i]);
    }

    // With its lowest bit at bit `at` of each byte.
    INLINE Ints quad(int j, int at = 0) const {
        return move_bits(load<Ints>(words[j % BITS]), j / BITS * BITS, at) &
               int32_t((((1u << BITS) - 1) << at) * 0x01010101);
    }
};

// COUNT unsigned numbers of BITS bits.
template <int BITS, int COUNT> struct Fields {
    uint8_t words[BITS * COUNT / 32][LANES][4];

    INLINE void set(int lane, auto && field) {
        uint32_t packed[BITS * COUNT / 32] = {};
        UNROLL
        for (int i = 0; i < COUNT; i++) packed[i * BITS / 32] |= uint32_t(field(i)) << i * BITS % 32;
        for (int i = 0; i < BITS * COUNT / 32; i++) store(words[i][lane], packed[i]);
    }

    INLINE Ints operator[](unsigned i) const {
        return load<Ints>(words[i * BITS / 32]) >> i * BITS % 32 & ((1 << BITS) - 1);
    }
};

struct Half {
    uint8_t halves[LANES][2];

    INLINE void set(int lane, const uint8_t * half) { std::memcpy(halves[lane], half, 2); }
    INLINE Floats operator*() const { return from_halves(halves); }
};

// Item `i` of an array of BITS-bit items, lowest bits first.
template <int BITS> INLINE int item(const uint8_t * bytes, int i) {
    return bytes[i * BITS / 8] >> i * BITS % 8 & ((1 << BITS) - 1);
}

}  // namespace paceline::ISA
