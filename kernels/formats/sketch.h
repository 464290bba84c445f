// A sketch has two bits for a weight. No GGUF file holds one: it is made from a matrix, to estimate its products.
#pragma once

#include "formats/format.h"
#include "kernels.h"

namespace paceline::ISA {

// A unit is a `SketchUnit`. Its doubled codes stand for -3, -1, 1 and 3 steps.
struct SKETCH : Shape<SketchUnit::WEIGHTS, sizeof(SketchUnit), 32, UnsignedCodes<6, 3>> {
    Half step;
    Plane<2> codes[2];

    INLINE void set(UnitBytes unit) {
        step.set(unit);
        UNROLL
        for (int b = 0; b < 2; b++) {
            codes[b].set(BlockCodes::of_quads([&](int j) ALWAYS {
                return (unit + 2 + j % 4 * 4).bits(32) >> (2 * b + j / 4) * 2 & 0x03030303;
            }));
        }
    }
    INLINE Ints quad(int b, int j) const { return codes[b].quad(j, 1); }
    INLINE Floats scale(int) const { return *step; }
};

}  // namespace paceline::ISA
