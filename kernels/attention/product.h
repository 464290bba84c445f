// This small matrix product of 16-bit numbers computes both the scores and the weighted sums of values.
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

// out[q][v] += steps[q] * the sum over k of left[q][k] . right[k][v], where each factor is a pair of numbers.
// Strides count elements, not bytes.
struct Product {
    const int32_t * left;
    int left_stride;
    const float * steps;
    const Ints * right;
    int right_stride;
    Floats * out;
    int out_stride;
    int depth;
    bool is_first;  // If so, `out` is taken to hold zeros.
};

template <int Q, int V> void add_block(const Product & p, Lookahead & shared) {
    Lookahead lookahead = shared;
    Ints held[Q][V] = {};
    int k = 0;
    do {
        lookahead.fetch();
        UNROLL
        for (int q = 0; q < Q; q++) {
            const int32_t pair = p.left[q * p.left_stride + k];
            UNROLL
            for (int v = 0; v < V; v++)
                held[q][v] = add_pair_products(held[q][v], p.right[k * p.right_stride + v], pair);
        }
    } while (++k < p.depth);
    const Product after = p;  // The stores below could otherwise alias its fields.
    UNROLL
    for (int q = 0; q < Q; q++) {
        const Floats step = splat(after.steps[q]);
        UNROLL
        for (int v = 0; v < V; v++) {
            Floats & out = after.out[q * after.out_stride + v];
            out = fma(to_floats(held[q][v]), step, after.is_first ? Floats{} : out);
        }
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
        p.left += count * p.left_stride, p.steps += count, p.out += count * p.out_stride, n_rows -= count;
    }
}

}  // namespace paceline::ISA
