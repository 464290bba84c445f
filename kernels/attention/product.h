// This small float matrix product computes both the scores and the weighted sums of values.
#pragma once

#include <utility>

#include "arena.h"
#include "vector.h"

namespace paceline::ISA {

// A lookahead lists cache lines that will be needed soon. The loops prefetch them one at a time, so
// that memory reads overlap with the arithmetic.
struct Lookahead {
    const uint8_t *const *next = nullptr, *const *end = nullptr;

    INLINE void fetch() {
        if (next != end) __builtin_prefetch(*next++, 0, 2);
    }
};

// out[q][v] += the sum over k, in order, of left[q][k] * right[k][v]. Strides count elements, not bytes.
struct Product {
    const float * left;
    int left_stride;
    const Floats * right;
    int right_stride;
    Floats * out;
    int out_stride;
    int depth;
};

template <int Q, int V> void add_block(const Product & p, Lookahead & shared) {
    Lookahead lookahead = shared;
    Floats held[Q][V];
    UNROLL
    for (int q = 0; q < Q; q++) {
        UNROLL
        for (int v = 0; v < V; v++) held[q][v] = p.out[q * p.out_stride + v];
    }
    for (int k = 0; k < p.depth; k++) {
        lookahead.fetch();
        UNROLL
        for (int q = 0; q < Q; q++) {
            const Floats factor = splat(p.left[q * p.left_stride + k]);
            UNROLL
            for (int v = 0; v < V; v++) held[q][v] = fma(factor, p.right[k * p.right_stride + v], held[q][v]);
        }
    }
    UNROLL
    for (int q = 0; q < Q; q++) {
        UNROLL
        for (int v = 0; v < V; v++) p.out[q * p.out_stride + v] = held[q][v];
    }
    shared = lookahead;
}

// Computes the product for q below `n_rows` and v below `n_vectors`, which must be even.
inline void add_product(Product p, int n_rows, int n_vectors, Lookahead & lookahead) {
    constexpr int TALL = 6, WIDE = REGISTERS / 8;
    static constexpr auto blocks = []<int... I>(std::integer_sequence<int, I...>) {
        return std::array{std::array{add_block<I + 1, 2>...}, std::array{add_block<I + 1, WIDE>...}};
    }(std::make_integer_sequence<int, TALL>());
    for (int left = ceil_div(n_rows, TALL); left > 0; left--) {
        const int count = ceil_div(n_rows, left);
        Product part = p;
        for (int v = n_vectors; v > 0;) {
            blocks[v >= WIDE][count - 1](part, lookahead);
            const int width = v >= WIDE ? WIDE : 2;
            part.right += width, part.out += width, v -= width;
        }
        p.left += count * p.left_stride, p.out += count * p.out_stride, n_rows -= count;
    }
}

}  // namespace paceline::ISA
