// A K-quant unit has 256 weights. Each group has a small integer scale, which multiplies one half-float step.
#pragma once

#include "formats/format.h"

namespace paceline::ISA {

// GGUF stores a scale nibble and a minimum nibble for each group (16 bytes), the codes (64) and the
// two steps.
struct Q2_K : Shape<256, 84, 16, UnsignedCodes<3>> {
    Half step, min_step;
    Fields<4, 16> scales, mins;
    Plane<2> codes[8];

    INLINE void set(UnitBytes unit) {
        step.set(unit + 80);
        min_step.set(unit + 82);
        scales.set([&](int g) ALWAYS { return unit[g] & 15; });
        mins.set([&](int g) ALWAYS { return unit[g] >> 4; });
        UNROLL
        for (int b = 0; b < 8; b++) codes[b].set(BlockCodes::of<2>(unit + 16 + b / 4 * 32, b % 4 * 2));
    }
    INLINE Ints quad(int b, int j) const { return codes[b].quad(j); }
    INLINE Floats scale(int g) const { return *step * to_floats(scales[g]); }
    INLINE Floats bias(int g) const { return -*min_step * to_floats(mins[g]); }
};

// GGUF stores the codes' top bits (32 bytes) and low two bits (64), the scales' low nibbles (8) and
// top two bits (4), and the step.
struct Q3_K : Shape<256, 110, 16, UnsignedCodes<7, 4>> {
    Half step;
    Bytes<16> scales;
    struct {
        Plane<2> low;
        Plane<1> high;
    } codes[8];

    INLINE void set(UnitBytes unit) {
        step.set(unit + 108);
        scales.set([&](int g) ALWAYS {
            return (item<4>(unit + 96 + g % 8, g / 8) | item<2>(unit + 104 + g % 4, g / 4) << 4) - 32;
        });
        UNROLL
        for (int b = 0; b < 8; b++) {
            codes[b].low.set(BlockCodes::of<2>(unit + 32 + b / 4 * 32, b % 4 * 2));
            codes[b].high.set(BlockCodes::of<1>(unit, b));
        }
    }
    INLINE Ints quad(int b, int j) const { return codes[b].low.quad(j) | codes[b].high.quad(j, 2); }
    INLINE Floats scale(int g) const { return *step * to_floats(scales[g]); }
};

// Q4_K and Q5_K start with the same 16 bytes: two steps, then a 6-bit scale and minimum for each block.
struct ScalesAndMins {
    Half step, min_step;
    Bytes<8> scales, mins;

    INLINE void set(UnitBytes unit) {
        // The last four scales and minimums are split. Each has a nibble for its low bits, and keeps
        // its top two bits in the spare bits of one of the first four.
        const auto six_bits = [&](int which, int b) ALWAYS {
            const Words first = unit[4 + 4 * which + b % 4];
            return b < 4 ? first & 63 : item<4>(unit + 8 + b, which) | first >> 6 << 4;
        };
        step.set(unit);
        min_step.set(unit + 2);
        scales.set([&](int b) ALWAYS { return six_bits(0, b); });
        mins.set([&](int b) ALWAYS { return six_bits(1, b); });
    }
    INLINE Floats scale(int b) const { return *step * to_floats(scales[b]); }
    INLINE Floats bias(int b) const { return -*min_step * to_floats(mins[b]); }
};

struct Q4_K : Shape<256, 144, 32, UnsignedCodes<15>>, ScalesAndMins {
    Plane<4> codes[8];

    INLINE void set(UnitBytes unit) {
        ScalesAndMins::set(unit);
        UNROLL
        for (int b = 0; b < 8; b++) codes[b].set(BlockCodes::of<4>(unit + 16 + b / 2 * 32, b % 2 * 4));
    }
    INLINE Ints quad(int b, int j) const { return codes[b].quad(j); }
};

struct Q5_K : Shape<256, 176, 32, UnsignedCodes<31>>, ScalesAndMins {
    struct {
        Plane<4> low;
        Plane<1> high;
    } codes[8];

    INLINE void set(UnitBytes unit) {
        ScalesAndMins::set(unit);
        UNROLL
        for (int b = 0; b < 8; b++) {
            codes[b].low.set(BlockCodes::of<4>(unit + 48 + b / 2 * 32, b % 2 * 4));
            codes[b].high.set(BlockCodes::of<1>(unit + 16, b));
        }
    }
    INLINE Ints quad(int b, int j) const { return codes[b].low.quad(j) | codes[b].high.quad(j, 4); }
};

// Six words hold a block's eight quads of 6-bit codes. Six quads lie whole in their low bits, so a mask
// decodes them. Each of the other two is spread over the top bits of three words.
struct SixBits {
    uint8_t words[6][LANES][4];

    INLINE void set(const BlockCodes & codes) {
        UNROLL
        for (int i = 0; i < 6; i++)
            store(words[i], codes.quads[i] | (codes.quads[6 + i / 3] >> i % 3 * 2 & 0x03030303) << 6);
    }

    INLINE Ints quad(int j) const {
        if (j < 6) return load<Ints>(words[j]) & 0x3f3f3f3f;
        const auto part = [&](int i) ALWAYS {
            return move_bits(load<Ints>(words[(j - 6) * 3 + i]), 6, 2 * i) & 0x03030303 << 2 * i;
        };
        return part(0) | part(1) | part(2);
    }
};

// GGUF stores the codes' low nibbles (128 bytes) and top two bits (64), the signed scales (16) and the step.
struct Q6_K : Shape<256, 210, 16, UnsignedCodes<63, 32>> {
    Half step;
    Bytes<16> scales;
    SixBits codes[8];

    INLINE void set(UnitBytes unit) {
        step.set(unit + 208);
        scales.set([&](int g) ALWAYS { return (unit[192 + g] ^ 128) - 128; });
        UNROLL
        for (int b = 0; b < 8; b++) {
            BlockCodes block = BlockCodes::of<4>(unit + b / 4 * 64 + b % 2 * 32, b % 4 / 2 * 4);
            const BlockCodes high = BlockCodes::of<2>(unit + 128 + b / 4 * 32, b % 4 * 2);
            UNROLL
            for (int j = 0; j < 8; j++) block.quads[j] |= high.quads[j] << 4;
            codes[b].set(block);
        }
    }
    INLINE Ints quad(int b, int j) const { return codes[b].quad(j); }
    INLINE Floats scale(int g) const { return *step * to_floats(scales[g]); }
};

}  // namespace paceline::ISA
