// This header targets AVX2 with FMA and F16C.
#pragma once

#include "isa/vectors256.h"

namespace paceline::ISA {

INLINE Ints multiply_bytes(Ints a, Ints b) { return Ints(_mm256_maddubs_epi16(__m256i(a), __m256i(b))); }
INLINE Ints add_halves(Ints a, Ints b) { return Ints(_mm256_add_epi16(__m256i(a), __m256i(b))); }
INLINE Ints multiply_halves(Ints a, Ints b) { return Ints(_mm256_madd_epi16(__m256i(a), __m256i(b))); }
INLINE Ints magnitudes(Ints v) { return Ints(_mm256_abs_epi8(__m256i(v))); }
INLINE Ints with_signs(Ints v, Ints signs) { return Ints(_mm256_sign_epi8(__m256i(v), __m256i(signs))); }

}  // namespace paceline::ISA

#include "isa/paired_dot.h"
