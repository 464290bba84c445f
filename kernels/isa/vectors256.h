// AVX2 and AVX-VNNI share these 256-bit operations. vector.h lists what each name must do.
#pragma once

#include <immintrin.h>

namespace paceline::ISA {

constexpr int LANES = 8;
constexpr int REGISTERS = 16;

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));

INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats from_halves(const void * p) { return _mm256_cvtph_ps(load<__m128i>(p)); }
INLINE Floats from_bfloats(const void * p) {
    return Floats(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load<__m128i>(p)), 16));
}
INLINE float from_half(const void * p) { return _cvtsh_ss(load<uint16_t>(p)); }
INLINE Ints from_bytes(const void * p) {
    return Ints(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(p))));
}
INLINE Ints nearest(Floats v) { return Ints(_mm256_cvtps_epi32(v)); }
INLINE Floats sqrt(Floats v) { return _mm256_sqrt_ps(v); }
INLINE Ints arrange_pairs(Ints v) { return v; }

INLINE void to_bytes(void * p, Ints v) {
    const __m128i words =
        _mm_packs_epi32(_mm256_castsi256_si128(__m256i(v)), _mm256_extracti128_si256(__m256i(v), 1));
    store(p, _mm_cvtsi128_si64(_mm_packs_epi16(words, words)));
}

template <class Combine> INLINE float across_lanes(Floats v, Combine combine) {
    v = combine(v, _mm256_permute2f128_ps(v, v, 1));
    v = combine(v, _mm256_permute_ps(v, 0x4e));
    return combine(v, _mm256_permute_ps(v, 0xb1))[0];
}

INLINE float sum_of(Floats v) {
    return across_lanes(v, [](Floats a, Floats b) { return a + b; });
}
INLINE float max_of(Floats v) {
    return across_lanes(v, [](Floats a, Floats b) { return a > b ? a : b; });
}

// The items are floats for the first two gaps, and 128-bit halves for the third.
INLINE void unzip(Floats & a, Floats & b, int gap) {
    const Floats even = gap < 4 ? _mm256_shuffle_ps(a, b, 0x88) : _mm256_permute2f128_ps(a, b, 0x20);
    b = gap < 4 ? _mm256_shuffle_ps(a, b, 0xdd) : _mm256_permute2f128_ps(a, b, 0x31), a = even;
}

INLINE Ints look_up(const ByteTable & table, Ints v) {
    return Ints(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(&table)), __m256i(v)));
}

// Entries are loaded one at a time, because a gather is several times slower on many of these CPUs.
template <int N> INLINE Ints look_up_pairs(const PairTable<N> & table, Ints v) {
    using Halves = uint16_t __attribute__((vector_size(16)));
    uint16_t indices[2][8];
    store(indices, v);
    // This keeps the indices in memory, because loading them is cheaper than extracting them from a vector.
    asm("" : "+m"(indices));
    Halves found[2] = {};
    UNROLL
    for (int i = 0; i < 16; i++) found[i % 2][i / 2] = table.entries[indices[i % 2][i / 2]];
    return Ints(_mm256_set_m128i(__m128i(found[1]), __m128i(found[0])));
}

}  // namespace paceline::ISA
