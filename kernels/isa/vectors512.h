// AVX-512 uses these operations with or without VNNI. vector.h lists what each name must do.
#pragma once

#include <immintrin.h>

namespace paceline::ISA {

constexpr int LANES = 16;
constexpr int REGISTERS = 32;

using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));

INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats from_halves(const void * p) { return _mm512_cvtph_ps(load<__m256i>(p)); }
INLINE Floats from_bfloats(const void * p) {
    return Floats(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load<__m256i>(p)), 16));
}
INLINE float from_half(const void * p) { return _cvtsh_ss(load<uint16_t>(p)); }
INLINE Ints from_bytes(const void * p) { return Ints(_mm512_cvtepi8_epi32(load<__m128i>(p))); }
INLINE void to_bytes(void * p, Ints v) { store(p, _mm512_cvtepi32_epi8(__m512i(v))); }
INLINE Ints nearest(Floats v) { return Ints(_mm512_cvtps_epi32(v)); }
INLINE Floats sqrt(Floats v) { return _mm512_sqrt_ps(v); }
INLINE Ints arrange_pairs(Ints v) { return v; }
INLINE float sum_of(Floats v) { return _mm512_reduce_add_ps(v); }
INLINE float max_of(Floats v) { return _mm512_reduce_max_ps(v); }

// The items are floats for the first two gaps, and 128-bit quarters for the last two.
INLINE void unzip(Floats & a, Floats & b, int gap) {
    const Floats even = gap < 4 ? _mm512_shuffle_ps(a, b, 0x88) : _mm512_shuffle_f32x4(a, b, 0x88);
    b = gap < 4 ? _mm512_shuffle_ps(a, b, 0xdd) : _mm512_shuffle_f32x4(a, b, 0xdd), a = even;
}

INLINE Ints look_up(const ByteTable & table, Ints v) {
    Ints found = Ints(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(&table)), __m512i(v)));
    // Without this, GCC keeps the result under both vector types and spills one of the copies.
    asm("" : "+v"(found));
    return found;
}

// A tree of permutes and blends is several times faster than a gather.
template <int N> INLINE __m512i select_entries(const uint16_t * entries, __m512i v) {
    if constexpr (N == 64) {
        return _mm512_permutex2var_epi16(load<__m512i>(entries), v, load<__m512i>(entries + 32));
    } else {
        const __mmask32 upper = _mm512_test_epi16_mask(v, _mm512_set1_epi16(N / 2));
        return _mm512_mask_blend_epi16(upper, select_entries<N / 2>(entries, v),
                                       select_entries<N / 2>(entries + N / 2, v));
    }
}

template <int N> INLINE Ints look_up_pairs(const PairTable<N> & table, Ints v) {
    return Ints(select_entries<N>(table.entries, __m512i(v)));
}

}  // namespace paceline::ISA
