// The kernels are written over this thin vector layer. Each instruction set's header under isa/ defines:
//
//   LANES, Floats, Ints       vectors of LANES 32-bit values, with the compiler's arithmetic, bitwise
//                             and ?: operators
//   REGISTERS                 the number of vector registers
//   fma(a, b, c)              a * b + c, rounded once
//   from_halves(p)            LANES half floats, widened; from_bfloats(p) likewise
//   from_half(p)              one half float, widened
//   from_bytes(p)             LANES signed bytes, widened
//   to_bytes(p, v)            the reverse, for values that fit
//   nearest(v)                Floats rounded to Ints
//   sqrt(v)                   each lane's square root
//   sum_of(v), max_of(v)      the sum and the maximum of the lanes
//   unzip(a, b, gap)          one round of `transpose`: puts the even items of both in a, and the odd ones in b
//   look_up(table, v)         each byte of v, from 0 to 15, replaced by that entry of the table
//   look_up_pairs(table, v)   the same for each 16-bit half and a table of 16-bit entries
//   add_pair_products(sum, arrange_pairs(v), pair)
//                             sum, plus the dot product of each lane's two 16-bit halves with those of `pair`
//   Dot<Codes>                in each lane, a running dot product of weight bytes with activation bytes;
//                             a weight byte b stands for b - Dot::ZERO
//   HAS_WHOLE_BYTE_DOT        whether a Dot of unsigned codes is also right for any unsigned and signed bytes
//   TwoRowDot                 optionally, with HAS_TWO_ROW_DOT: the same for two rows at once
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <initializer_list>

#define ALWAYS __attribute__((always_inline))  // This is INLINE for a lambda.
#define INLINE inline ALWAYS
#define UNROLL _Pragma("GCC unroll 32")

namespace paceline {

// These two types say how a byte encodes a weight. A signed code is the value itself. An unsigned
// code runs from 0 to MAX and stands for code - ZERO.
struct SignedCodes {
    static constexpr int ZERO = 0;
};

template <int MAX, int CODE_ZERO = 0> struct UnsignedCodes {
    static_assert(MAX <= 127);
    static constexpr int LARGEST = MAX, ZERO = CODE_ZERO;
};

using ByteTable = std::array<int8_t, 16>;

template <int N> struct alignas(64) PairTable {
    uint16_t entries[N];
};

template <class T> INLINE T load(const void * from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class T> INLINE void store(void * to, T value) { std::memcpy(to, &value, sizeof value); }

}  // namespace paceline

#include ISA_HEADER

namespace paceline::ISA {

constexpr int BLOCK = 32;  // This many values are decoded, or quantised, together.

// Adding a whole number of magnitude under 2^22 to the bits of this float adds the same amount to its value.
constexpr float CARRIER = 0x1.8p23f;

using Words = uint32_t __attribute__((vector_size(4 * LANES)));
using ByteLanes = uint8_t __attribute__((vector_size(4 * LANES)));

INLINE Floats splat(float value) { return value - Floats{}; }
INLINE Ints splat(int32_t value) { return value - Ints{}; }
INLINE Floats to_floats(Ints v) { return __builtin_convertvector(v, Floats); }
INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }
INLINE Floats abs(Floats v) { return Floats(Ints(v) & 0x7fffffff); }

INLINE Ints lane_numbers() {
    Ints numbers;
    UNROLL
    for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

INLINE void transpose(Floats (&square)[LANES]) {
    UNROLL
    for (int gap = 1; gap < LANES; gap *= 2) {
        UNROLL
        for (int i = 0; i < LANES; i++)
            if (!(i & gap)) unzip(square[i], square[i + gap], gap);
    }
}

// Returns a vector whose lane r is the sum of the lanes of `vectors[r]`. It overwrites `vectors`.
INLINE Floats sums_of(Floats (&vectors)[LANES]) {
    UNROLL
    for (int gap = 1; gap < LANES; gap *= 2) {
        UNROLL
        for (int i = 0; i < LANES; i += 2 * gap) {
            unzip(vectors[i], vectors[i + gap], gap);
            vectors[i] += vectors[i + gap];
        }
    }
    return vectors[0];
}

// Shifts each lane so that bit `from` lands on bit `to`.
INLINE Ints move_bits(Ints v, int from, int to) {
    return Ints(from >= to ? Words(v) >> (from - to) : Words(v) << (to - from));
}

// Returns e^x for x up to 88, within two units in the last place. The result is exactly 0 below -87.
INLINE Floats exp(Floats x) {
    const Floats bounded = max(x, splat(-87.f));
    const Ints twos = nearest(bounded * 1.44269504f);
    Floats r = fma(to_floats(twos), splat(-0.693359375f), bounded);  // ln 2 is split in two for precision.
    r = fma(to_floats(twos), splat(2.12194440e-4f), r);
    Floats series = splat(1.f / 720);
    UNROLL
    for (const float term : {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f}) {
        series = fma(series, r, splat(term));
    }
    return x < -87.f ? Floats{} : series * Floats((twos + 127) << 23);
}

INLINE Floats logistic(Floats x) {
    const Floats decay = exp(-abs(x));
    return (x < 0.f ? decay : splat(1.f)) / (1.f + decay);
}

INLINE Floats tanh(Floats x) {
    const Floats decay = exp(-2.f * abs(x));
    const Floats magnitude = (1.f - decay) / (1.f + decay);
    return x < 0.f ? -magnitude : magnitude;
}

}  // namespace paceline::ISA
