// AVX-512 with VNNI. vector.h lists what each name must do.
#pragma once

#include <immintrin.h>

namespace paceline::ISA {

constexpr int LANES = 16;
constexpr int MAX_ROWS = 8;

using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));

INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats from_halves(const void * p) { return _mm512_cvtph_ps(load<__m256i>(p)); }
INLINE float from_half(const void * p) { return _cvtsh_ss(load<uint16_t>(p)); }
INLINE Ints from_bytes(const void * p) { return Ints(_mm512_cvtepi8_epi32(load<__m128i>(p))); }
INLINE void to_bytes(void * p, Ints v) { store(p, _mm512_cvtepi32_epi8(__m512i(v))); }
INLINE Ints nearest(Floats v) { return Ints(_mm512_cvtps_epi32(v)); }
INLINE float sum_of(Floats v) { return _mm512_reduce_add_ps(v); }
INLINE float max_of(Floats v) { return _mm512_reduce_max_ps(v); }

INLINE Floats sums_of(const Floats (&v)[LANES]) {
    const auto pairs = [](Floats a, Floats b) -> Floats { return _mm512_shuffle_ps(a, b, 0x88) + _mm512_shuffle_ps(a, b, 0xdd); };
    const auto quarters = [](Floats a, Floats b) -> Floats { return _mm512_shuffle_f32x4(a, b, 0x88) + _mm512_shuffle_f32x4(a, b, 0xdd); };
    Floats fours[4];
    UNROLL for (int i = 0; i < 4; i++) fours[i] = pairs(pairs(v[4 * i], v[4 * i + 1]), pairs(v[4 * i + 2], v[4 * i + 3]));
    return quarters(quarters(fours[0], fours[1]), quarters(fours[2], fours[3]));
}

// The instruction takes unsigned weights; FLIP turns signed bytes into those.
template <int CODE_ZERO, uint32_t FLIP> struct UnsignedDot {
    static constexpr int ZERO = CODE_ZERO;
    __m512i sum = {};

    INLINE void add(Ints weights, Ints activations) {
        sum = _mm512_dpbusd_epi32(sum, __m512i(weights ^ int32_t(FLIP)), __m512i(activations));
    }
    INLINE Ints total(int32_t offset) const { return Ints(sum) + offset; }
};

template <class Codes> struct Dot;
template <> struct Dot<SignedCodes> : UnsignedDot<128, 0x80808080> {};
template <int MAX, int CODE_ZERO> struct Dot<UnsignedCodes<MAX, CODE_ZERO>> : UnsignedDot<CODE_ZERO, 0> {};

}  // namespace paceline::ISA
