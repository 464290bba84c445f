// This header targets AVX-512 with Intel's matrix unit, which multiplies 16 rows by 16 columns at once.
// Its sums are whole numbers, so every result is the same as with VNNI.
#pragma once

#include "isa/avx512vnni.h"

#define HAS_MATRIX_UNIT

namespace paceline::ISA {

// Registers 0 to 3 hold sums, 4 and 5 inputs, and 6 and 7 weights. The instructions are written in assembly,
// because GCC's intrinsics do not tell it which memory they use.
class MatrixUnit {
public:
    static constexpr int ROWS = 16, DEPTH = 32;
    static constexpr int MIN_ROWS = 13;  // VNNI is faster for fewer.

    // The unit can be used while an instance lives. ggml shapes the registers once for each thread, so
    // their shapes are put back afterwards.
    MatrixUnit() {
        asm volatile("sttilecfg %0" : "=m"(theirs));
        asm volatile("ldtilecfg %0" ::"m"(OURS));
    }
    ~MatrixUnit() { asm volatile("ldtilecfg %0" ::"m"(theirs)); }

    // Multiplies DEPTH signed bytes of each of ROWS rows, which lie `stride` bytes apart, by two ways of
    // signed weights. The sums begin at `start`. TURN, which is 0 or 1, picks the registers.
    template <int TURN> static INLINE void multiply(const int8_t * inputs, size_t stride,
                                                    const Ints (&quads)[2][DEPTH / 4], const Ints & start) {
        load<4 + TURN>(inputs, stride);
        multiply_way<2 * TURN, 4 + TURN, 6>(quads[0], start);
        multiply_way<2 * TURN + 1, 4 + TURN, 7>(quads[1], start);
    }

    template <int TURN> static INLINE void get_totals(Ints (&to)[2][ROWS]) {
        store<2 * TURN>(to[0]);
        store<2 * TURN + 1>(to[1]);
    }

private:
    struct alignas(64) Shapes {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t n_rows[16];
    };
    static constexpr Shapes OURS = {1,
                                    {},
                                    {64, 64, 64, 64, DEPTH, DEPTH, 64, 64},
                                    {ROWS, ROWS, ROWS, ROWS, ROWS, ROWS, DEPTH / 4, DEPTH / 4}};
    Shapes theirs;

    template <int REGISTER> static INLINE void load(const void * from, size_t stride) {
        asm volatile("tileloadd (%1, %2), %%tmm%c0" ::"i"(REGISTER), "r"(from), "r"(stride) : "memory");
    }

    template <int REGISTER> static INLINE void store(Ints * to) {
        asm volatile("tilestored %%tmm%c0, (%1, %2)" ::"i"(REGISTER), "r"(to), "r"(sizeof(Ints)) : "memory");
    }

    template <int SUMS, int INPUTS, int WEIGHTS>
    static INLINE void multiply_way(const Ints * quads, const Ints & start) {
        load<WEIGHTS>(quads, sizeof(Ints));
        load<SUMS>(&start, 0);
        asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(SUMS), "i"(INPUTS), "i"(WEIGHTS));
    }
};

}  // namespace paceline::ISA
