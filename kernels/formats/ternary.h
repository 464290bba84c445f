// In these formats a weight is one of two to four evenly spaced levels. Those that GGUF stores in under two bits, by
// base 3 or through a grid, are packed in two: decoding them would take longer than reading the larger form.
#pragma once

#include "formats/grids.h"

namespace paceline::ISA {

// A code of two bits stands for -1, 0, 1 or 2.
using TwoBitCodes = UnsignedCodes<3, 1>;

// GGUF stores the step, and a sign for each weight.
struct Q1_0 : Shape<128, 18, 32, TwoBitCodes> {
    Half step;
    Plane<1> signs[4];

    INLINE void set(UnitBytes unit) {
        step.set(unit);
        UNROLL
        for (int b = 0; b < 4; b++) signs[b].set(BlockCodes::of_bits((unit + 2 + 4 * b).bits(32)));
    }
    INLINE Ints quad(int b, int j) const { return signs[b].quad(j, 1); }
    INLINE Floats scale(int) const { return *step; }
};

template <int UNIT_WEIGHTS, int UNIT_BYTES> struct TwoBits
    : Shape<UNIT_WEIGHTS, UNIT_BYTES, 32, TwoBitCodes> {
    Half step;
    Plane<2> codes[UNIT_WEIGHTS / BLOCK];

    INLINE Ints quad(int b, int j) const { return codes[b].quad(j); }
    INLINE Floats scale(int) const { return *step; }
};

// GGUF stores the step, and then four neighbouring codes in each byte.
struct Q2_0 : TwoBits<64, 18> {
    INLINE void set(UnitBytes unit) {
        step.set(unit);
        UNROLL
        for (int b = 0; b < 2; b++) {
            codes[b].set(BlockCodes::of_quads([&](int j) ALWAYS {
                const Words byte = unit[2 + 8 * b + j], halves = byte | byte << 12;
                return (halves | halves << 6) & 0x03030303;
            }));
        }
    }
};

// GGUF stores four blocks' codes in each 32 bytes, and then the step.
struct TQ2_0 : TwoBits<256, 66> {
    INLINE void set(UnitBytes unit) {
        step.set(unit + 64);
        UNROLL
        for (int b = 0; b < 8; b++) codes[b].set(BlockCodes::of<2>(unit + b / 4 * 32, b % 4 * 2));
    }
};

// A byte is a fraction, whose digits in base 3 are codes. GGUF stores runs of 32 and of 16 bytes with five digits each,
// 4 bytes with four, and the step. A run gives all its bytes' first digits, then their second ones, and so on.
struct TQ1_0 : TwoBits<256, 54> {
    static constexpr double MOST_GROWTH = 1.25;

    INLINE void set(UnitBytes unit) {
        step.set(unit + 52);
        UNROLL
        for (int b = 0; b < 8; b++) {
            codes[b].set(BlockCodes::of_quads([&](int j) ALWAYS {
                const int at = BLOCK * b + 4 * j;
                const int run = at < 160   ? 32
                                : at < 240 ? 16
                                           : 4,
                          n_before = at < 160   ? 0
                                     : at < 240 ? 32
                                                : 48;
                const int in_run = at - 5 * n_before;
                return digits((unit + n_before + in_run % run).bits(32), in_run / run);
            }));
        }
    }

    // Two bytes at a time have room to be multiplied.
    static INLINE Words digits(Words bytes, int place) {
        constexpr uint32_t POWERS[] = {1, 3, 9, 27, 81};
        const auto of_even_bytes = [&](Words all) ALWAYS {
            return ((all & 0x00ff00ff) * POWERS[place] & 0x00ff00ff) * 3 >> 8 & 0x00030003;
        };
        return of_even_bytes(bytes) | of_even_bytes(bytes >> 8) << 8;
    }
};

// Returns a block's codes, from the indices of its four entries of IQ1's grid.
INLINE BlockCodes from_iq1_grid(auto && index) {
    const Words pairs[] = {Words(look_up_pairs(IQ1_S_GRID, Ints(index(0) | index(1) << 16))),
                           Words(look_up_pairs(IQ1_S_GRID, Ints(index(2) | index(3) << 16)))};
    return BlockCodes::of_quads([&](int j) ALWAYS { return Words(level_numbers<8>(pairs[j / 4], j)); });
}

// A weight is its grid's -1, 0 or 1, plus or minus an eighth. GGUF stores the step, the indices' low bytes (32), and
// for each block 16 bits: its indices' top three bits, its scale, and whether the eighth is minus.
struct IQ1_S : Shape<256, 50, 32, UnsignedCodes<3>> {
    static constexpr double MOST_GROWTH = 1.4;
    Half step;
    Fields<4, 8> scales;  // with that sign on top
    Plane<2> codes[8];

    INLINE void set(UnitBytes unit) {
        step.set(unit);
        scales.set([&](int b) ALWAYS { return unit[35 + 2 * b] >> 4; });
        UNROLL
        for (int b = 0; b < 8; b++) {
            const Words tops = (unit + 34 + 2 * b).bits(16);
            codes[b].set(
                from_iq1_grid([&](int i) ALWAYS { return unit[2 + 4 * b + i] | (tops >> 3 * i & 7) << 8; }));
        }
    }
    INLINE Ints quad(int b, int j) const { return codes[b].quad(j); }
    INLINE Floats scale(int b) const { return *step * to_floats(2 * (scales[b] & 7) + 1); }
    INLINE Floats bias(int b) const { return scale(b) * (scales[b] > 7 ? splat(-1.125f) : splat(-0.875f)); }
};

// Here each entry has an eighth of its own, so codes count in eighths. GGUF stores the indices' low bytes (32), a nibble
// for each with its top bits and the eighth's sign (16), and four words of 16 bits: four scales, and a nibble of the step.
struct IQ1_M : Shape<256, 56, 16, UnsignedCodes<18, 9>> {
    static constexpr double MOST_GROWTH = 1.4;
    Half step;
    Fields<4, 16> scales;
    Fields<4, 8> plus_signs;  // of each block's entries
    Plane<2> codes[8];

    INLINE void set(UnitBytes unit) {
        step.set(unit[49] >> 4 | (unit[51] & 0xf0) | (unit[53] & 0xf0) << 4 | (unit[55] & 0xf0) << 8);
        scales.set([&](int g) ALWAYS { return (unit + 48 + g / 4 * 2).bits(16) >> g % 4 * 3 & 7; });
        plus_signs.set([&](int b) ALWAYS {
            const Words nibbles = ~(unit + 32 + 2 * b).bits(16);
            return (nibbles >> 3 & 1) | (nibbles >> 6 & 2) | (nibbles >> 9 & 4) | (nibbles >> 12 & 8);
        });
        UNROLL
        for (int b = 0; b < 8; b++) {
            codes[b].set(from_iq1_grid(
                [&](int i) ALWAYS { return unit[4 * b + i] | (item<4>(unit + 32, 4 * b + i) & 7) << 8; }));
        }
    }
    INLINE void quads(unsigned b, Ints (&to)[BLOCK / 4]) const {
        const Ints signs = plus_signs[b];
        UNROLL
        for (int j = 0; j < BLOCK / 4; j++)
            to[j] = codes[b].quad(j, 3) | ((signs & 1 << j / 2) != 0 ? splat(0x02020202) : Ints{});
    }
    INLINE Floats scale(int g) const { return *step * 0.125f * to_floats(2 * scales[g] + 1); }
};

}  // namespace paceline::ISA
