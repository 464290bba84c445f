// AVX2 with FMA and F16C. vector.h lists what each name must do.
#pragma once

#include <immintrin.h>

namespace paceline::ISA {

constexpr int LANES = 8;
constexpr int MAX_ROWS = 8;

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));

INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats from_halves(const void * p) { return _mm256_cvtph_ps(load<__m128i>(p)); }
INLINE float from_half(const void * p) { return _cvtsh_ss(load<uint16_t>(p)); }
INLINE Ints from_bytes(const void * p) { return Ints(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(p)))); }
INLINE Ints nearest(Floats v) { return Ints(_mm256_cvtps_epi32(v)); }

INLINE void to_bytes(void * p, Ints v) {
    const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(v)), _mm256_extracti128_si256(__m256i(v), 1));
    store(p, _mm_cvtsi128_si64(_mm_packs_epi16(words, words)));
}

template <class Combine> INLINE float across_lanes(Floats v, Combine combine) {
    v = combine(v, _mm256_permute2f128_ps(v, v, 1));
    v = combine(v, _mm256_permute_ps(v, 0x4e));
    return combine(v, _mm256_permute_ps(v, 0xb1))[0];
}

INLINE float sum_of(Floats v) { return across_lanes(v, [](Floats a, Floats b) { return a + b; }); }
INLINE float max_of(Floats v) { return across_lanes(v, [](Floats a, Floats b) { return a > b ? a : b; }); }

INLINE Floats sums_of(const Floats (&v)[LANES]) {
    const auto pairs = [](Floats a, Floats b) -> Floats { return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd); };
    const Floats low = pairs(pairs(v[0], v[1]), pairs(v[2], v[3]));
    const Floats high = pairs(pairs(v[4], v[5]), pairs(v[6], v[7]));
    return _mm256_permute2f128_ps(low, high, 0x20) + _mm256_permute2f128_ps(low, high, 0x31);
}

// Stops the compiler from regrouping a chain of additions into a tree, which spills every term.
INLINE void pin(__m256i & v) { asm("" : "+x"(v)); }

INLINE __m256i add_pairs(__m256i words) { return _mm256_madd_epi16(words, _mm256_set1_epi16(1)); }

template <class Codes> struct Dot;

// The byte multiply takes one unsigned operand and saturates at 16 bits. Moving the weight's sign
// onto the activation keeps a pair of products below that.
template <> struct Dot<SignedCodes> {
    static constexpr int ZERO = 0;
    __m256i sum = {};

    INLINE void add(Ints weights, Ints activations) {
        const __m256i signs = __m256i(weights), flipped = _mm256_sign_epi8(__m256i(activations), signs);
        sum = _mm256_add_epi32(sum, add_pairs(_mm256_maddubs_epi16(_mm256_abs_epi8(signs), flipped)));
        pin(sum);
    }
    INLINE Ints total(int32_t) const { return Ints(sum); }
};

// Small codes leave room to add a whole block in 16 bits.
template <int MAX, int CODE_ZERO> struct Dot<UnsignedCodes<MAX, CODE_ZERO>> {
    static_assert(16 * MAX * 127 <= INT16_MAX);
    static constexpr int ZERO = CODE_ZERO;
    __m256i words = {};

    INLINE void add(Ints weights, Ints activations) {
        words = _mm256_add_epi16(words, _mm256_maddubs_epi16(__m256i(weights), __m256i(activations)));
        pin(words);
    }
    INLINE Ints total(int32_t offset) const { return Ints(add_pairs(words)) + offset; }
};

}  // namespace paceline::ISA
