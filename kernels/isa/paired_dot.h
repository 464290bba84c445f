// Dot products without VNNI. x86's byte multiply takes one unsigned operand, adds neighbouring
// products, and saturates at 16 bits.
#pragma once

namespace paceline::ISA {

// Stops the compiler from regrouping a chain of additions into a tree, which spills every term.
INLINE void pin(Ints & v) { asm("" : "+v"(v)); }

template <class Codes> struct Dot;

// Moving the weight's sign onto the activation keeps a pair of products from saturating.
template <> struct Dot<SignedCodes> {
    static constexpr int ZERO = 0;
    Ints sum;

    INLINE void start(int32_t initial) { sum = initial - Ints{}; }
    INLINE void add(Ints weights, Ints activations) {
        pin(sum += add_pairs(multiply_bytes(magnitudes(weights), with_signs(activations, weights))));
    }
    INLINE Ints total() const { return sum; }
};

template <int MAX, int CODE_ZERO> struct Dot<UnsignedCodes<MAX, CODE_ZERO>> {
    static constexpr int ZERO = CODE_ZERO;
    static constexpr bool NARROW = 16 * MAX * 127 <= INT16_MAX;  // a whole block adds up in 16 bits
    Ints sum;
    int32_t offset;

    INLINE void start(int32_t initial) { sum = Ints{}, offset = initial; }
    INLINE void add(Ints weights, Ints activations) {
        const Ints products = multiply_bytes(weights, activations);
        pin(sum = NARROW ? add_halves(sum, products) : sum + add_pairs(products));
    }
    INLINE Ints total() const { return (NARROW ? add_pairs(sum) : sum) + offset; }
};

}  // namespace paceline::ISA
