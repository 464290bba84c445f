// AVX2 with FMA and F16C. Its byte multiply takes one unsigned operand and saturates at 16 bits.
#pragma once

#include "isa/avx256.h"

namespace paceline::ISA {

// Stops the compiler from regrouping a chain of additions into a tree, which spills every term.
INLINE void pin(Ints & v) { asm("" : "+x"(v)); }

INLINE Ints add_pairs(__m256i halves) { return Ints(_mm256_madd_epi16(halves, _mm256_set1_epi16(1))); }

template <class Codes> struct Dot;

// Moving the weight's sign onto the activation keeps a pair of products from saturating.
template <> struct Dot<SignedCodes> {
    static constexpr int ZERO = 0;
    Ints sum;

    INLINE void start(int32_t initial) { sum = initial - Ints{}; }
    INLINE void add(Ints weights, Ints activations) {
        const __m256i signs = __m256i(weights), flipped = _mm256_sign_epi8(__m256i(activations), signs);
        pin(sum += add_pairs(_mm256_maddubs_epi16(_mm256_abs_epi8(signs), flipped)));
    }
    INLINE Ints total() const { return sum; }
};

template <int MAX, int CODE_ZERO> struct Dot<UnsignedCodes<MAX, CODE_ZERO>> {
    static constexpr int ZERO = CODE_ZERO;
    static constexpr bool NARROW = 16 * MAX * 127 <= INT16_MAX;  // a whole block adds up in 16 bits
    Ints sum;
    int32_t offset;

    INLINE void start(int32_t initial) { sum = Ints{}, offset = initial; }
    INLINE void add(Ints weights, Ints activations) {
        const __m256i products = _mm256_maddubs_epi16(__m256i(weights), __m256i(activations));
        pin(sum = NARROW ? Ints(_mm256_add_epi16(__m256i(sum), products)) : sum + add_pairs(products));
    }
    INLINE Ints total() const { return (NARROW ? add_pairs(__m256i(sum)) : sum) + offset; }
};

}  // namespace paceline::ISA
