// This header targets AVX-512 without VNNI, as on Skylake's Xeons.
#pragma once

#include "isa/vectors512.h"

namespace paceline::ISA {

INLINE Ints multiply_bytes(Ints a, Ints b) { return Ints(_mm512_maddubs_epi16(__m512i(a), __m512i(b))); }
INLINE Ints add_halves(Ints a, Ints b) { return Ints(_mm512_add_epi16(__m512i(a), __m512i(b))); }
INLINE Ints multiply_halves(Ints a, Ints b) { return Ints(_mm512_madd_epi16(__m512i(a), __m512i(b))); }
INLINE Ints magnitudes(Ints v) { return Ints(_mm512_abs_epi8(__m512i(v))); }

INLINE Ints with_signs(Ints v, Ints signs) {
    return Ints(_mm512_mask_sub_epi8(__m512i(v), _mm512_movepi8_mask(__m512i(signs)), __m512i{}, __m512i(v)));
}

}  // namespace paceline::ISA

#include "isa/paired_dot.h"
