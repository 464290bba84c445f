// This header targets Arm NEON with the matrix extension, which multiplies two rows by two columns at once.
// Its sums are whole numbers, so every result is the same as with the dot product extension.
#pragma once

#include "isa/neon.h"

#define HAS_TWO_ROW_DOT

namespace paceline::ISA {

// This does the work of a `Dot` for each of two rows, in half as many multiplications.
struct TwoRowDot {
    Ints left, right;  // Each has two columns' sums for the first row, and then for the second.

    INLINE void start(int32_t first, int32_t second) {
        left = right = vcombine_s32(vdup_n_s32(first), vdup_n_s32(second));
    }

    // Takes two neighbouring quads of weights, and the eight activations of each row that go with them.
    INLINE void add(const Ints * quads, const int8_t * first, const int8_t * second) {
        const int8x16_t rows = vcombine_s8(vld1_s8(first), vld1_s8(second));
        left = vmmlaq_s32(left, rows, int8x16_t(vzip1q_s32(quads[0], quads[1])));
        right = vmmlaq_s32(right, rows, int8x16_t(vzip2q_s32(quads[0], quads[1])));
    }

    INLINE Ints total(int row) const {
        return row ? vcombine_s32(vget_high_s32(left), vget_high_s32(right))
                   : vcombine_s32(vget_low_s32(left), vget_low_s32(right));
    }
};

}  // namespace paceline::ISA
