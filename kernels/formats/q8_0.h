// Q8_0: a scale and 32 signed bytes.
#pragma once

#include "formats/format.h"

namespace paceline::ISA {

struct Q8_0 : ScaledBlock<32> {
    using Codes = SignedCodes;

    static INLINE Ints quad(const uint8_t * packed, int j) { return codes(packed, j); }

    static INLINE Floats floats(const uint8_t * row, int i) {
        const uint8_t * block = row + i / BLOCK * BYTES;
        return to_floats(from_bytes(block + 2 + i % BLOCK)) * from_half(block);
    }
};

}  // namespace paceline::ISA
