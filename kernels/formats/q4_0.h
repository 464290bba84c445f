// Q4_0: a scale and 16 bytes, whose low nibbles are weights 0 to 15 and high nibbles 16 to 31.
#pragma once

#include "formats/format.h"

namespace paceline::ISA {

struct Q4_0 : ScaledBlock<16> {
    using Codes = UnsignedCodes<15, 8>;

    static INLINE Ints quad(const uint8_t * packed, int j) { return bit_field<4>(codes(packed, j % 4), j / 4 * 4); }

    static INLINE Floats floats(const uint8_t * row, int i) {
        const uint8_t * block = row + i / BLOCK * BYTES;
        const Ints nibbles = from_bytes(block + 2 + i % 16) >> (i % BLOCK / 16 * 4) & 15;
        return to_floats(nibbles - 8) * from_half(block);
    }
};

}  // namespace paceline::ISA
