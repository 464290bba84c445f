// In these formats a unit is one block of 32 weights, with a scale, the codes and in some formats a bias.
#pragma once

#include "formats/format.h"

namespace paceline::ISA {

struct Q8_0 : Shape<32, 34, 32, SignedCodes> {
    Half step;
    Plane<8> codes;

    INLINE void set(UnitBytes unit) {
        step.set(unit);
        BlockCodes bytes = BlockCodes::of<8>(unit + 2, 0);
        // This adds the zero point, which is 0 or 128, to each byte.
        UNROLL
        for (Words & quad : bytes.quads) quad ^= Dot<Codes>::ZERO * 0x01010101u;
        codes.set(bytes);
    }
    INLINE Ints quad(int, int j) const { return codes.quad(j); }
    INLINE Floats scale(int) const { return *step; }
};

struct Q4_0 : Shape<32, 18, 32, UnsignedCodes<15, 8>> {
    Half step;
    Plane<4> codes;

    INLINE void set(UnitBytes unit) {
        step.set(unit);
        codes.set(BlockCodes::of_nibbles(unit + 2));
    }
    INLINE Ints quad(int, int j) const { return codes.quad(j); }
    INLINE Floats scale(int) const { return *step; }
};

struct Q4_1 : Shape<32, 20, 32, UnsignedCodes<15>> {
    Half step, floor;
    Plane<4> codes;

    INLINE void set(UnitBytes unit) {
        step.set(unit);
        floor.set(unit + 2);
        codes.set(BlockCodes::of_nibbles(unit + 4));
    }
    INLINE Ints quad(int, int j) const { return codes.quad(j); }
    INLINE Floats scale(int) const { return *step; }
    INLINE Floats bias(int) const { return *floor; }
};

// GGUF stores the codes' fifth bits (4 bytes), then their low nibbles (16).
struct FiveBits {
    Plane<4> low;
    Plane<1> high;

    INLINE void set(UnitBytes bytes) {
        high.set(BlockCodes::of_bits(bytes.bits(32)));
        low.set(BlockCodes::of_nibbles(bytes + 4));
    }
    INLINE Ints quad(int j) const { return low.quad(j) | high.quad(j, 4); }
};

struct Q5_0 : Shape<32, 22, 32, UnsignedCodes<31, 16>> {
    Half step;
    FiveBits codes;

    INLINE void set(UnitBytes unit) {
        step.set(unit);
        codes.set(unit + 2);
    }
    INLINE Ints quad(int, int j) const { return codes.quad(j); }
    INLINE Floats scale(int) const { return *step; }
};

struct Q5_1 : Shape<32, 24, 32, UnsignedCodes<31>> {
    Half step, floor;
    FiveBits codes;

    INLINE void set(UnitBytes unit) {
        step.set(unit);
        floor.set(unit + 2);
        codes.set(unit + 4);
    }
    INLINE Ints quad(int, int j) const { return codes.quad(j); }
    INLINE Floats scale(int) const { return *step; }
    INLINE Floats bias(int) const { return *floor; }
};

}  // namespace paceline::ISA
