// In these formats, each 4-bit code selects one of 16 unevenly spaced levels.
#pragma once

#include "codebooks.h"
#include "formats/format.h"

namespace paceline::ISA {

// Converts levels to the weight bytes that Dot<Codes> expects, by adding its zero point.
template <class Codes> constexpr ByteTable as_codes(ByteTable levels) {
    for (int8_t & level : levels) level += Dot<Codes>::ZERO;
    return levels;
}

constexpr ByteTable IQ4_TABLE = as_codes<SignedCodes>(IQ4_NL_LEVELS);

struct IQ4_NL : Shape<32, 18, 32, SignedCodes> {
    Half step;
    Plane<4> codes;

    INLINE void set(UnitBytes unit) {
        step.set(unit);
        codes.set(BlockCodes::of_nibbles(unit + 2));
    }
    INLINE Ints quad(int, int j) const { return look_up(IQ4_TABLE, codes.quad(j)); }
    INLINE Floats scale(int) const { return *step; }
};

// GGUF stores the step, the scales' top two bits (2 bytes) and low nibbles (4), and the codes.
struct IQ4_XS : Shape<256, 136, 32, SignedCodes> {
    Half step;
    Bytes<8> scales;
    Plane<4> codes[8];

    INLINE void set(UnitBytes unit) {
        step.set(unit);
        scales.set([&](int b) ALWAYS { return (item<4>(unit + 4, b) | item<2>(unit + 2, b) << 4) - 32; });
        UNROLL
        for (int b = 0; b < 8; b++) codes[b].set(BlockCodes::of_nibbles(unit + 8 + 16 * b));
    }
    INLINE Ints quad(int b, int j) const { return look_up(IQ4_TABLE, codes[b].quad(j)); }
    INLINE Floats scale(int b) const { return *step * to_floats(scales[b]); }
};

// The levels are doubled to make them integers, so the scale is 2^(exponent - 128), half the usual one.
struct MXFP4 : Shape<32, 17, 32, UnsignedCodes<24, 12>> {
    static constexpr ByteTable TABLE = as_codes<Codes>(MXFP4_LEVELS);
    uint8_t exponents[LANES];
    Plane<4> codes;

    INLINE void set(UnitBytes unit) {
        to_bytes(exponents, Ints(unit[0] << 24) >> 24);
        codes.set(BlockCodes::of_nibbles(unit + 1));
    }
    INLINE Ints quad(int, int j) const { return look_up(TABLE, codes.quad(j)); }
    INLINE Floats scale(int) const {
        const Ints exponent = from_bytes(exponents) & 255;
        // Exponents 0 and 1 give subnormal floats.
        return Floats(exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23);
    }
};

// GGUF stores four scales, as floats of 8 bits with no sign, and then 8 bytes for each one's 16 codes.
struct NVFP4 : Shape<64, 36, 16, MXFP4::Codes> {
    static constexpr double MOST_GROWTH = 1.12;
    Half scales[4];  // Each is its scale over 256, and the levels are doubled.
    Plane<4> codes[2];

    INLINE void set(UnitBytes unit) {
        UNROLL
        for (int g = 0; g < 4; g++) scales[g].set(unit[g] == 0x7f ? Words{} : (unit[g] & 0x7f) << 7);
        UNROLL
        for (int b = 0; b < 2; b++) {
            codes[b].set(BlockCodes::of_quads([&](int j) ALWAYS {
                return (unit + 4 + 16 * b + j / 4 * 8 + j % 2 * 4).bits(32) >> j / 2 % 2 * 4 & 0x0f0f0f0f;
            }));
        }
    }
    INLINE Ints quad(int b, int j) const { return look_up(MXFP4::TABLE, codes[b].quad(j)); }
    INLINE Floats scale(int g) const { return *scales[g] * 128.f; }
};

}  // namespace paceline::ISA
