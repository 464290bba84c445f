// This is one token's step of the delta net, which is Qwen's linear attention. A state's rows do not depend
// on each other, so a few of them can go through every token of a pass while they are in the L1 cache.
#pragma once

#include <cmath>

#include "vector.h"

namespace paceline::ISA {

struct Token {
    const float *query, *key;
    Floats values;
    float decay, rate;
};

// Updates LANES rows of a state with one token, and returns their outputs. `to` may equal `from`.
INLINE Floats advance(const float * from, float * to, int size, const Token & token) {
    constexpr int TOGETHER = 4;  // This many rows run their chains of additions side by side.
    Floats by_key[LANES], by_query[LANES], overlap = {};
    UNROLL
    for (int first = 0; first < LANES; first += TOGETHER) {
        Floats keyed[TOGETHER] = {}, queried[TOGETHER] = {};
        for (int i = 0; i < size; i += LANES) {
            UNROLL
            for (int r = 0; r < TOGETHER; r++) {
                const Floats old = load<Floats>(from + (first + r) * size + i);
                keyed[r] = fma(old, load<Floats>(token.key + i), keyed[r]);
                queried[r] = fma(old, load<Floats>(token.query + i), queried[r]);
            }
        }
        UNROLL
        for (int r = 0; r < TOGETHER; r++) by_key[first + r] = keyed[r], by_query[first + r] = queried[r];
    }
    for (int i = 0; i < size; i += LANES)
        overlap = fma(load<Floats>(token.key + i), load<Floats>(token.query + i), overlap);

    const Floats changes = (token.values - sums_of(by_key) * token.decay) * token.rate;
    for (int i = 0; i < size; i += LANES) {
        const Floats key = load<Floats>(token.key + i);
        UNROLL
        for (int r = 0; r < LANES; r++) {
            const Floats old = load<Floats>(from + r * size + i);
            store(to + r * size + i, fma(key, splat(changes[r]), old * token.decay));
        }
    }
    return fma(changes, splat(sum_of(overlap)), sums_of(by_query) * token.decay) / std::sqrt(float(size));
}

}  // namespace paceline::ISA
