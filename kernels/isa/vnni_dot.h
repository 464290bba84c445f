// These dot products use the VNNI instruction, which takes the weights as unsigned bytes.
//
// The instruction is written in assembly, because with intrinsics GCC copies the sums between registers
// at every step.
#pragma once

#include <type_traits>

namespace paceline::ISA {

constexpr bool HAS_WHOLE_BYTE_DOT = true;

INLINE Ints add_pair_products(Ints sum, Ints pairs, int32_t pair) {
    asm(VNNI_ENCODING "vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(pairs), "v"(pair - Ints{}));
    return sum;
}

template <class Codes> struct Dot {
    static constexpr int ZERO = std::is_same_v<Codes, SignedCodes> ? 128 : Codes::ZERO;
    Ints sum;

    INLINE void start(int32_t initial) { sum = initial - Ints{}; }
    INLINE void add(Ints weights, Ints activations) {
        asm(VNNI_ENCODING "vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(activations));
    }
    INLINE Ints total() const { return sum; }
};

}  // namespace paceline::ISA
