// Dot products by the VNNI instruction, whose weights are unsigned.
//
// In assembly, because from intrinsics GCC copies sums between registers, and on Ice Lake a copy
// takes the place of a multiplication.
#pragma once

#include <type_traits>

namespace paceline::ISA {

template <class Codes> struct Dot {
    static constexpr int ZERO = std::is_same_v<Codes, SignedCodes> ? 128 : Codes::ZERO;
    Ints sum;

    INLINE void start(const int32_t & initial) { asm volatile("vpbroadcastd %1, %0" : "=v"(sum) : "m"(initial)); }
    INLINE void add(Ints weights, Ints activations) { asm(VNNI_ENCODING "vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(activations)); }
    INLINE Ints total() const { return sum; }
};

}  // namespace paceline::ISA
