// In IQ2 and IQ3, an index into a grid gives the magnitudes of 8 or 4 weights. Signs are stored separately.
#pragma once

#include "formats/levels.h"

namespace paceline::ISA {

// Returns the numbers of the levels of a block's quad j, a byte each, from the pair of entries that holds it.
template <int ENTRY_WEIGHTS> INLINE Ints level_numbers(Words both, int j) {
    const Words nibbles = 4 * j / ENTRY_WEIGHTS % 2 ? both >> 16 : both & 0xffff;
    const Ints bytes = Ints(nibbles | nibbles << 12);
    return ENTRY_WEIGHTS == 4 ? bytes & 0x07070707 : bytes >> j % 2 * 2 & 0x03030303;
}

// A unit has 256 weights. codebooks.py describes the entries of GRID. LEVELS holds 8 positive levels
// and then their negatives.
template <int GGUF_BYTES, int GROUP, int ENTRY_WEIGHTS, auto & GRID, auto & LEVELS, int LARGEST>
struct GridFormat : Shape<256, GGUF_BYTES, GROUP, UnsignedCodes<2 * LARGEST, LARGEST>> {
    static constexpr ByteTable TABLE = as_codes<UnsignedCodes<2 * LARGEST, LARGEST>>(LEVELS);
    static constexpr int N_PAIRS = 256 / ENTRY_WEIGHTS / 2;  // Entries are looked up two at a time.
    // An index has this many bits above its low byte.
    static constexpr int HIGH_BITS = std::size(GRID.entries) / 512;

    Half step;
    Fields<4, 256 / GROUP> scales;
    // A pair's first index is in the low 16 bits of a word, and its second in the high 16 bits. The
    // words with the indices' low bytes come first, then those with their high bits.
    uint8_t indices[N_PAIRS * (8 + HIGH_BITS) / 16][LANES][4];
    Plane<1> signs[8];

    INLINE void set_codes(auto && index, auto && sign_bits) {
        constexpr int N_WORDS = std::extent_v<decltype(indices)>;
        Words words[N_WORDS] = {};
        _Pragma("GCC unroll 64")
        for (int i = 0; i < 2 * N_PAIRS; i++) {
            const int pair = i / 2, half = i % 2 * 16, high = pair * HIGH_BITS;
            words[pair / 2] |= (index(i) & 255) << (half + pair % 2 * 8);
            if constexpr (HIGH_BITS > 0)
                words[N_PAIRS / 2 + high / 16] |= (index(i) >> 8) << (half + high % 16);
        }
        UNROLL
        for (int i = 0; i < N_WORDS; i++) store(indices[i], words[i]);
        UNROLL
        for (int b = 0; b < 8; b++) signs[b].set(BlockCodes::of_bits(sign_bits(b)));
    }

    // Returns the two grid entries that pair `in_block` of block `b` selects, one in each half of a lane.
    INLINE Words entries(unsigned b, int in_block) const {
        Ints pair = load<Ints>(indices[b * (N_PAIRS / 16) + in_block / 2]) >> in_block % 2 * 8 & 0x00ff00ff;
        if constexpr (HIGH_BITS > 0) {
            const unsigned first = b * (N_PAIRS / 8) * HIGH_BITS;
            const Ints high = load<Ints>(indices[N_PAIRS / 2 + first / 16]) >> first % 16;
            pair |= move_bits(high, in_block * HIGH_BITS, 8) & ((1 << HIGH_BITS) - 1) * 0x01000100;
        }
        return Words(look_up_pairs(GRID, pair));
    }

    INLINE void quads(unsigned b, Ints (&to)[BLOCK / 4]) const {
        Words both = {};
        UNROLL
        for (int j = 0; j < BLOCK / 4; j++) {
            const int entry = 4 * j / ENTRY_WEIGHTS;
            if (4 * j % (2 * ENTRY_WEIGHTS) == 0) both = entries(b, entry / 2);
            to[j] = look_up(TABLE, level_numbers<ENTRY_WEIGHTS>(both, j) | signs[b].quad(j, 3));
        }
    }

    // Returns step * unit * (2s + 1), where s is the stored scale of group `g`.
    INLINE Floats odd_scale(int g, float unit) const { return *step * unit * to_floats(2 * scales[g] + 1); }
};

// Expands four runs of 7 sign bits into 32 signs. The eighth sign of each run makes its number of minus
// signs even.
INLINE Words with_parity(auto && run) {
    Words sevens = {};
    UNROLL
    for (int i = 0; i < 4; i++) sevens |= (run(i) & 127) << 8 * i;
    Words parities = sevens ^ sevens << 4;
    parities ^= parities << 2;
    parities ^= parities << 1;
    return sevens | (parities & 0x80808080);
}

// Here the four runs are the low 28 bits of a word.
INLINE Words with_parity_in(Words word) {
    return with_parity([&](int i) ALWAYS { return word >> 7 * i; });
}

// GGUF stores the step, then for each block 4 index bytes and a 32-bit word of signs, whose top 4
// bits are the scale.
struct IQ2_XXS : GridFormat<66, 32, 8, IQ2_XXS_GRID, IQ2_XXS_LEVELS, 43> {
    INLINE void set(UnitBytes unit) {
        step.set(unit);
        scales.set([&](int b) ALWAYS { return unit[9 + 8 * b] >> 4; });
        set_codes([&](int i) ALWAYS { return unit[2 + i / 4 * 8 + i % 4]; },
                  [&](int b) ALWAYS { return with_parity_in((unit + 6 + 8 * b).bits(32)); });
    }
    INLINE Floats scale(int g) const { return odd_scale(g, 0.125f); }
};

// GGUF stores the step, 32 16-bit words that each have 7 signs above a 9-bit index, and the scales.
struct IQ2_XS : GridFormat<74, 16, 8, IQ2_XS_GRID, IQ2_XS_LEVELS, 43> {
    INLINE void set(UnitBytes unit) {
        step.set(unit);
        scales.set([&](int g) ALWAYS { return item<4>(unit + 66, g); });
        set_codes([&](int i) ALWAYS { return (unit + 2 + 2 * i).bits(16) & 511; },
                  [&](int b) ALWAYS {
                      return with_parity([&](int i) ALWAYS { return unit[3 + 8 * b + 2 * i] >> 1; });
                  });
    }
    INLINE Floats scale(int g) const { return odd_scale(g, 0.125f); }
};

// GGUF stores the step, the indices' low bytes (32 bytes), the signs (32), the indices' top bits (8)
// and the scales.
struct IQ2_S : GridFormat<82, 16, 8, IQ2_S_GRID, IQ2_S_LEVELS, 43> {
    INLINE void set(UnitBytes unit) {
        step.set(unit);
        scales.set([&](int g) ALWAYS { return item<4>(unit + 74, g); });
        set_codes([&](int i) ALWAYS { return unit[2 + i] | item<2>(unit + 66, i) << 8; },
                  [&](int b) ALWAYS { return (unit + 34 + 4 * b).bits(32); });
    }
    INLINE Floats scale(int g) const { return odd_scale(g, 0.125f); }
};

// GGUF stores the step, the indices (64 bytes), then for each block a 32-bit word of signs, whose top
// 4 bits are the scale.
struct IQ3_XXS : GridFormat<98, 32, 4, IQ3_XXS_GRID, IQ3_XXS_LEVELS, 62> {
    INLINE void set(UnitBytes unit) {
        step.set(unit);
        scales.set([&](int b) ALWAYS { return unit[69 + 4 * b] >> 4; });
        set_codes([&](int i) ALWAYS { return unit[2 + i]; },
                  [&](int b) ALWAYS { return with_parity_in((unit + 66 + 4 * b).bits(32)); });
    }
    INLINE Floats scale(int g) const { return odd_scale(g, 0.25f); }
};

// GGUF stores the step, the indices' low bytes (64 bytes), their top bits (8), the signs (32) and the scales.
struct IQ3_S : GridFormat<110, 32, 4, IQ3_S_GRID, IQ3_S_LEVELS, 15> {
    INLINE void set(UnitBytes unit) {
        step.set(unit);
        scales.set([&](int b) ALWAYS { return item<4>(unit + 106, b); });
        set_codes([&](int i) ALWAYS { return unit[2 + i] | item<1>(unit + 66, i) << 8; },
                  [&](int b) ALWAYS { return (unit + 74 + 4 * b).bits(32); });
    }
    INLINE Floats scale(int g) const { return odd_scale(g, 1); }
};

}  // namespace paceline::ISA
