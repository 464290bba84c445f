// These dot products are for CPUs without VNNI. x86's byte multiply takes one unsigned and one signed
// operand, adds neighbouring products, and saturates at 16 bits.
#pragma once

namespace paceline::ISA {

constexpr bool HAS_WHOLE_BYTE_DOT = false;

// Stops the compiler from regrouping a chain of additions into a tree, which would spill every term.
INLINE Ints pinned(Ints v) {
    asm("" : "+v"(v));
    return v;
}

INLINE Ints add_pairs(Ints halves) { return multiply_halves(halves, 0x00010001 - Ints{}); }

INLINE Ints add_pair_products(Ints sum, Ints pairs, int32_t pair) {
    return pinned(sum + multiply_halves(pairs, pair - Ints{}));
}

template <class Codes> struct Dot;

// Moving the weight's sign onto the activation keeps a pair of products from saturating.
template <> struct Dot<SignedCodes> {
    static constexpr int ZERO = 0;
    Ints sum;

    INLINE void start(int32_t initial) { sum = initial - Ints{}; }
    INLINE void add(Ints weights, Ints activations) {
        sum = pinned(sum + add_pairs(multiply_bytes(magnitudes(weights), with_signs(activations, weights))));
    }
    INLINE Ints total() const { return sum; }
};

// Products are summed in 16 bits for RUN steps, the most that cannot overflow, and then widened to 32 bits.
template <int MAX, int CODE_ZERO> struct Dot<UnsignedCodes<MAX, CODE_ZERO>> {
    static constexpr int ZERO = CODE_ZERO, RUN = INT16_MAX / (2 * MAX * 127);
    Ints sum, halves;
    int count;  // The compiler knows this value, since every caller's loop is unrolled.

    INLINE void start(int32_t initial) { sum = initial - Ints{}, count = 0; }
    INLINE void add(Ints weights, Ints activations) {
        const Ints products = multiply_bytes(weights, activations);
        halves = count % RUN ? pinned(add_halves(halves, products)) : products;
        if (++count % RUN == 0) sum = pinned(sum + add_pairs(halves));
    }
    INLINE Ints total() const { return count % RUN ? sum + add_pairs(halves) : sum; }
};

}  // namespace paceline::ISA
