// The inner loop of the mat-mul: one tile of weights against a few batch rows.
#pragma once

#include "formats/format.h"

namespace paceline::ISA {

// 32 inputs, rounded to signed bytes.
struct Activations {
    int8_t codes[BLOCK];
    float scale;
    int32_t offset;  // what the weights' zero point adds to a dot product, negated
};

struct Row {
    const Activations * input;
    float * output;
};

template <class F> INLINE void quantise(const float * input, Activations & out) {
    Floats parts[BLOCK / LANES], largest = {};
    UNROLL for (int i = 0; i < BLOCK / LANES; i++) {
        parts[i] = load<Floats>(input + i * LANES);
        largest = max(largest, abs(parts[i]));
    }
    const float top = max_of(largest);
    const float inverse = top > 1e-30f ? 127 / top : 0;
    Ints sum = {};
    UNROLL for (int i = 0; i < BLOCK / LANES; i++) {
        const Ints codes = nearest(parts[i] * inverse);
        to_bytes(out.codes + i * LANES, codes);
        sum += codes;
    }
    out.scale = top / 127;
    out.offset = -Dot<typename F::Codes>::ZERO * int32_t(sum_of(to_floats(sum)));
}

// Where the loop fetches ahead, and how far that moves with each block.
struct Prefetch {
    const uint8_t * at;
    int step;
};

// Each weight is decoded once for all N rows. Lanes are output columns, so nothing is summed across
// lanes, and a row's arithmetic is the same for every N.
template <class F, int N>
void multiply_tile(const uint8_t * packed, int n_blocks, const Row * rows, int64_t column, Prefetch ahead) {
    Floats sums[N] = {};
    for (int b = 0; b < n_blocks; b++, packed += F::BYTES * LANES, ahead.at += ahead.step) {
        UNROLL for (int line = 0; line < F::BYTES * LANES; line += 64) __builtin_prefetch(ahead.at + line);
        Dot<typename F::Codes> dots[N];
        UNROLL for (int j = 0; j < BLOCK / 4; j++) {
            const Ints weights = F::quad(packed, j);
            UNROLL for (int r = 0; r < N; r++) dots[r].add(weights, splat(load<int32_t>(rows[r].input[b].codes + 4 * j)));
        }
        const Floats scale = F::scale(packed);
        UNROLL for (int r = 0; r < N; r++) {
            const Activations & input = rows[r].input[b];
            sums[r] = fma(to_floats(dots[r].total(input.offset)), scale * input.scale, sums[r]);
        }
    }
    UNROLL for (int r = 0; r < N; r++) store(rows[r].output + column, sums[r]);
}

}  // namespace paceline::ISA
