// This header targets Arm NEON with the dot product extension. vector.h lists what each name must do.
#pragma once

#include <arm_neon.h>

namespace paceline::ISA {

constexpr int LANES = 4;
constexpr int REGISTERS = 32;

using Floats = float32x4_t;
using Ints = int32x4_t;

INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE Floats from_halves(const void * p) { return vcvt_f32_f16(load<float16x4_t>(p)); }
INLINE Floats from_bfloats(const void * p) { return Floats(vshll_n_u16(load<uint16x4_t>(p), 16)); }
INLINE float from_half(const void * p) { return load<__fp16>(p); }
INLINE Ints from_bytes(const void * p) {
    return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load<uint32_t>(p)))));
}
INLINE Ints nearest(Floats v) { return vcvtnq_s32_f32(v); }
INLINE Floats sqrt(Floats v) { return vsqrtq_f32(v); }
INLINE float sum_of(Floats v) { return vaddvq_f32(v); }
INLINE float max_of(Floats v) { return vmaxvq_f32(v); }

INLINE void to_bytes(void * p, Ints v) {
    const int16x4_t halves = vmovn_s32(v);
    store(p, vget_lane_s32(int32x2_t(vmovn_s16(vcombine_s16(halves, halves))), 0));
}

INLINE void unzip(Floats & a, Floats & b, int) {
    const Floats even = vuzp1q_f32(a, b);
    b = vuzp2q_f32(a, b), a = even;
}

INLINE Ints look_up(const ByteTable & table, Ints v) {
    return Ints(vqtbl1q_s8(load<int8x16_t>(&table), uint8x16_t(v)));
}

template <int N> INLINE Ints look_up_pairs(const PairTable<N> & table, Ints v) {
    uint16x8_t halves = uint16x8_t(v);
    UNROLL
    for (int i = 0; i < 8; i++) halves[i] = table.entries[halves[i]];
    return Ints(halves);
}

// The lanes' first halves go together, and then their second halves, as the widening multiply takes them.
INLINE Ints arrange_pairs(Ints v) { return Ints(vcombine_s16(vmovn_s32(v), vshrn_n_s32(v, 16))); }

INLINE Ints add_pair_products(Ints sum, Ints arranged, int32_t pair) {
    const int16x4_t factors = vcreate_s16(uint32_t(pair));
    sum = vmlal_lane_s16(sum, vget_low_s16(int16x8_t(arranged)), factors, 0);
    return vmlal_high_lane_s16(sum, int16x8_t(arranged), factors, 1);
}

constexpr bool HAS_WHOLE_BYTE_DOT = false;

// Unsigned codes are at most 127, so the signed instruction works for both kinds of code.
template <class Codes> struct Dot {
    static constexpr int ZERO = Codes::ZERO;
    Ints sum;

    INLINE void start(int32_t initial) { sum = vdupq_n_s32(initial); }
    INLINE void add(Ints weights, Ints activations) {
        sum = vdotq_s32(sum, int8x16_t(weights), int8x16_t(activations));
    }
    INLINE Ints total() const { return sum; }
};

}  // namespace paceline::ISA
