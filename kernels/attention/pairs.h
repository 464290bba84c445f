// Attention multiplies 16-bit whole numbers, because x86 takes two of them in the time of one float.
//
// A vector is scaled to a set length before it is rounded. Two lengths bound a dot product, so no sum overflows.
// For a head of 256, the rounding is about as fine as a half float's.
#pragma once

#include <cmath>

#include "formats/rows.h"

namespace paceline::ISA {

// Queries and keys get the first length. Weights and values get the second: a dot product takes one number from
// each of 64 values, and so can be 8 times as long as one of them.
constexpr float SCORING_LENGTH = 32000, WEIGHING_LENGTH = 16000;

// A number is multiplied by `inverse` to be rounded, and the result stands for that many times `step`.
template <class T> struct Rounding {
    T step, inverse;

    INLINE Rounding(T length, float new_length)
        : step(length * (1 / new_length)), inverse(length > 1e-18f ? new_length / length : T{}) {}
};

// Rounds two vectors, and returns them as the low and high halves of each lane.
INLINE Ints rounded_pairs(Floats low, float low_inverse, Floats high, float high_inverse) {
    return Ints((Words(fma(low, splat(low_inverse), splat(CARRIER))) & 0xffff) |
                Words(fma(high, splat(high_inverse), splat(CARRIER))) << 16);
}

// Returns the squares of a row's numbers, summed within each lane.
template <class F> INLINE Floats squares_of(const uint8_t * row, int size) {
    Floats squares[2] = {};
    for (const uint8_t * end = row + size / BLOCK * F::BYTES; row != end; row += F::BYTES) {
        UNROLL
        for (int i = 0; i < BLOCK / LANES; i++) {
            const Floats numbers = F::floats(row, i * LANES);
            squares[i % 2] = fma(numbers, numbers, squares[i % 2]);
        }
    }
    return squares[0] + squares[1];
}

// Rounds a row of floats to `size / 2` pairs, and returns their step. Number i is paired with number i + LANES.
INLINE float round_row(const float * row, int size, float new_length, int32_t * pairs) {
    const float length =
        std::sqrt(sum_of(squares_of<rows::F32>(reinterpret_cast<const uint8_t *>(row), size)));
    const Rounding rounding(length, new_length);
    for (int i = 0; i < size; i += 2 * LANES)
        store(pairs + i / 2, rounded_pairs(load<Floats>(row + i), rounding.inverse,
                                           load<Floats>(row + i + LANES), rounding.inverse));
    return rounding.step;
}

}  // namespace paceline::ISA
