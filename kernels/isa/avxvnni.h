// AVX2 with AVX-VNNI, as on Intel's client CPUs since Alder Lake.
#pragma once

#include "isa/avx256.h"

namespace paceline::ISA {

INLINE Ints add_products(Ints sum, Ints weights, Ints activations) {
    return Ints(_mm256_dpbusd_avx_epi32(__m256i(sum), __m256i(weights), __m256i(activations)));
}

}  // namespace paceline::ISA

#include "isa/vnni_dot.h"
