// In IQ2 and IQ3, an index into a grid gives the magnitudes of 8 or 4 weights. Signs are stored separately.
#pragma once

#include "formats/levels.h"

namespace paceline::ISA {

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

    INLINE void set_codes(int lane, auto && index, auto && sign_bits) {
        uint32_t words[std::extent_v<decltype(indices)>] = {};
        for (int i = 0; i < 2 * N_PAIRS; i++) {
            const int pair = i / 2, half = i % 2 * 16, high = pair * HIGH_BITS;
            words[pair / 2] |= uint32_t(index(i) & 255) << (half + pair % 2 * 8);
            if (HIGH_BITS) words[N_PAIRS / 2 + high / 16] |= uint32_t(index(i) >> 8) << (half + high % 16);
        }
        for (size_t i = 0; i < std::size(words); i++) store(indices[i][lane], words[i]);
        for (int b = 0; b < 8; b++) signs[b].set(lane, BlockCodes::of_bits(sign_bits(b)));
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
            const Words nibbles = entry % 2 ? both >> 16 : both & 0xffff;
            const Ints bytes = Ints(nibbles | nibbles << 12);
            const Ints levels = ENTRY_WEIGHTS == 4 ? bytes & 0x07070707 : bytes >> j % 2 * 2 & 0x03030303;
            to[j] = look_up(TABLE, levels | signs[b].quad(j, 3));
        }
    }

    // Returns step * unit * (2s + 1), where s is the stored scale of group `g`.
    INLINE Floats odd_scale(int g, float unit) const { return *step * unit * to_floats(2 * scales[g] + 1); }
};

// Expands four runs of 7 sign bits, `stride` bits apart, into 32 signs. The eighth sign of each run
// makes its number of minus signs even.
INLINE uint32_t with_parity(uint64_t sevens, int stride) {
    uint32_t bits = 0;
    for (int i = 0; i < 4; i++) {
        const uint32_t seven = sevens >> i * stride & 127;
        bits |= (seven | __builtin_parity(seven) << 7) << 8 * i;
    }
    return bits;
}

// GGUF stores the step, then for each block 4 index bytes and a 32-bit word of signs, whose top 4
// bits are the scale.
struct IQ2_XXS : GridFormat<66, 32, 8, IQ2_XXS_GRID, IQ2_XXS_LEVELS, 43> {
    void set(int lane, const uint8_t * unit) {
        step.set(lane, unit);
        scales.set(lane, [&](int b) { return unit[9 + 8 * b] >> 4; });
        set_codes(
            lane, [&](int i) { return unit[2 + i / 4 * 8 + i % 4]; },
            [&](int b) { return with_parity(load<uint32_t>(unit + 6 + 8 * b), 7); });
    }
    INLINE Floats scale(int g) const { return odd_scale(g, 0.125f); }
};

// GGUF stores the step, 32 16-bit words that each have 7 signs above a 9-bit index, and the scales.
struct IQ2_XS : GridFormat<74, 16, 8, IQ2_XS_GRID, IQ2_XS_LEVELS, 43> {
    void set(int lane, const uint8_t * unit) {
        step.set(lane, unit);
        scales.set(lane, [&](int g) { return item<4>(unit + 66, g); });
        set_codes(
            lane, [&](int i) { return load<uint16_t>(unit + 2 + 2 * i) & 511; },
            [&](int b) { return with_parity(load<uint64_t>(unit + 2 + 8 * b) >> 9, 16); });
    }
    INLINE Floats scale(int g) const { return odd_scale(g, 0.125f); }
};

// GGUF stores the step, the indices' low bytes (32 bytes), the signs (32), the indices' top bits (8)
// and the scales.
struct IQ2_S : GridFormat<82, 16, 8, IQ2_S_GRID, IQ2_S_LEVELS, 43> {
    void set(int lane, const uint8_t * unit) {
        step.set(lane, unit);
        scales.set(lane, [&](int g) { return item<4>(unit + 74, g); });
        set_codes(
            lane, [&](int i) { return unit[2 + i] | item<2>(unit + 66, i) << 8; },
            [&](int b) { return load<uint32_t>(unit + 34 + 4 * b); });
    }
    INLINE Floats scale(int g) const { return odd_scale(g, 0.125f); }
};

// GGUF stores the step, the indices (64 bytes), then for each block a 32-bit word of signs, whose top
// 4 bits are the scale.
struct IQ3_XXS : GridFormat<98, 32, 4, IQ3_XXS_GRID, IQ3_XXS_LEVELS, 62> {
    void set(int lane, const uint8_t * unit) {
        step.set(lane, unit);
        scales.set(lane, [&](int b) { return unit[69 + 4 * b] >> 4; });
        set_codes(
            lane, [&](int i) { return unit[2 + i]; },
            [&](int b) { return with_parity(load<uint32_t>(unit + 66 + 4 * b), 7); });
    }
    INLINE Floats scale(int g) const { return odd_scale(g, 0.25f); }
};

// GGUF stores the step, the indices' low bytes (64 bytes), their top bits (8), the signs (32) and the scales.
struct IQ3_S : GridFormat<110, 32, 4, IQ3_S_GRID, IQ3_S_LEVELS, 15> {
    void set(int lane, const uint8_t * unit) {
        step.set(lane, unit);
        scales.set(lane, [&](int b) { return item<4>(unit + 106, b); });
        set_codes(
            lane, [&](int i) { return unit[2 + i] | item<1>(unit + 66, i) << 8; },
            [&](int b) { return load<uint32_t>(unit + 74 + 4 * b); });
    }
    INLINE Floats scale(int g) const { return odd_scale(g, 1); }
};

}  // namespace paceline::ISA
