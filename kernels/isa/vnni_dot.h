// Dot products by the VNNI instruction, whose weights are unsigned.
#pragma once

#include <type_traits>

namespace paceline::ISA {

template <class Codes> struct Dot {
    static constexpr bool SIGNED = std::is_same_v<Codes, SignedCodes>;
    static constexpr int ZERO = SIGNED ? 128 : Codes::ZERO;
    Ints sum;

    static INLINE Ints prepare(Ints codes) { return SIGNED ? codes ^ int32_t(0x80808080) : codes; }
    INLINE void start(int32_t offset) { sum = offset - Ints{}; }
    INLINE void add(Ints weights, Ints activations) { sum = add_products(sum, weights, activations); }
    INLINE Ints total() const { return sum; }
};

}  // namespace paceline::ISA
