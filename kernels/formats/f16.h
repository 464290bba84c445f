// F16: half floats, as KV caches hold them.
#pragma once

#include "formats/format.h"

namespace paceline::ISA {

struct F16 {
    static constexpr int BYTES = 2 * BLOCK;

    static INLINE Floats floats(const uint8_t * row, int i) { return from_halves(row + 2 * i); }
};

}  // namespace paceline::ISA
