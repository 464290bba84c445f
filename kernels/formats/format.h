// These are the building blocks of the packed formats.
//
// A format is a struct that holds one unit (a GGUF block) from each of LANES weight rows. Each row
// has its own lane, so one load fetches a field for all of them. A weight is scale * (code - zero) + bias.
// A field named `step` is the unit's half-float scale. Every format provides:
//
//   set(unit)          copies a GGUF block from each row into its lane
//   quad(block, j)     returns each lane's codes 4j to 4j + 3 of a block of 32, a byte each
//   quads(block, to)   replaces `quad` where the eight quads share work, and writes them all at once
//   scale(group)       returns each lane's multiplier for a group of GROUP weights
//   bias(group)        returns each lane's bias for that group; only formats with a bias define it
#pragma once

#include "formats/gguf_units.h"
#include "vector.h"

namespace paceline::ISA {

template <int UNIT_WEIGHTS, int UNIT_BYTES, int GROUP_WEIGHTS, class CodeKind> struct Shape {
    static constexpr int WEIGHTS = UNIT_WEIGHTS;
    static constexpr int GGUF_BYTES = UNIT_BYTES;
    static constexpr int GROUP = GROUP_WEIGHTS;
    static constexpr double MOST_GROWTH = 1.1;  // of a unit, when it is packed
    using Codes = CodeKind;
};

template <class F> concept Biased = requires(F format) { format.bias(0); };

// This holds a block's 32 codes in order, a byte each, between reading them from GGUF and packing
// them into planes.
struct BlockCodes {
    Words quads[BLOCK / 4];

    static INLINE BlockCodes of_quads(auto && quad) {
        BlockCodes codes;
        UNROLL
        for (int j = 0; j < 8; j++) codes.quads[j] = quad(j);
        return codes;
    }

    // Takes BITS bits, starting at bit `shift`, from each of 32 bytes.
    template <int BITS> static INLINE BlockCodes of(UnitBytes bytes, int shift) {
        return of_quads([&](int j) ALWAYS {
            return (bytes + 4 * j).bits(32) >> shift & ((1u << BITS) - 1) * 0x01010101;
        });
    }

    // Takes the low nibbles of 16 bytes, then their high nibbles.
    static INLINE BlockCodes of_nibbles(UnitBytes bytes) {
        return of_quads([&](int j) ALWAYS { return (bytes + j % 4 * 4).bits(32) >> j / 4 * 4 & 0x0f0f0f0f; });
    }

    static INLINE BlockCodes of_bits(Words bits) {
        return of_quads([&](int j) ALWAYS { return (bits >> 4 * j & 15) * 0x00204081 & 0x01010101; });
    }
};

// A plane stores BITS bits of each of a block's 32 codes, for every lane.
template <int BITS> struct Plane {
    uint8_t words[BITS][LANES][4];

    INLINE void set(const BlockCodes & codes) {
        Words packed[BITS] = {};
        UNROLL
        for (int j = 0; j < 8; j++) packed[j % BITS] |= codes.quads[j] << j / BITS * BITS;
        UNROLL
        for (int i = 0; i < BITS; i++) store(words[i], packed[i]);
    }

    // Returns this plane's bits of codes 4j to 4j + 3, a byte each, starting at bit `at` of each byte.
    INLINE Ints quad(int j, int at = 0) const {
        return move_bits(load<Ints>(words[j % BITS]), j / BITS * BITS, at) &
               int32_t((((1u << BITS) - 1) << at) * 0x01010101);
    }
};

// This stores COUNT unsigned numbers of BITS bits for every lane.
template <int BITS, int COUNT> struct Fields {
    uint8_t words[BITS * COUNT / 32][LANES][4];

    INLINE void set(auto && field) {
        Words packed[BITS * COUNT / 32] = {};
        UNROLL
        for (int i = 0; i < COUNT; i++) packed[i * BITS / 32] |= field(i) << i * BITS % 32;
        UNROLL
        for (int i = 0; i < BITS * COUNT / 32; i++) store(words[i], packed[i]);
    }

    INLINE Ints operator[](unsigned i) const {
        return load<Ints>(words[i * BITS / 32]) >> i * BITS % 32 & ((1 << BITS) - 1);
    }
};

// This stores COUNT signed bytes for every lane. One instruction loads and widens any of them.
template <int COUNT> struct Bytes {
    int8_t bytes[COUNT][LANES];

    INLINE void set(auto && field) {
        UNROLL
        for (int i = 0; i < COUNT; i++) to_bytes(bytes[i], Ints(field(i)));
    }

    INLINE Ints operator[](unsigned i) const { return from_bytes(bytes[i]); }
};

struct Half {
    uint8_t halves[LANES][2];

    INLINE void set(UnitBytes half) { set(half.bits(16)); }
    INLINE void set(Words bits) {
        using Halves = uint16_t __attribute__((vector_size(2 * LANES)));
        store(halves, __builtin_convertvector(bits, Halves));
    }
    INLINE Floats operator*() const { return from_halves(halves); }
};

// Returns item `i` of an array of BITS-bit items that are packed lowest bits first.
template <int BITS> INLINE Words item(UnitBytes bytes, int i) {
    return bytes[i * BITS / 8] >> i * BITS % 8 & ((1 << BITS) - 1);
}

}  // namespace paceline::ISA
