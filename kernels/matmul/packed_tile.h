// The inner loop for every quantised format: decode a block into registers, then run all rows past it.
//
// Lanes are output columns, so nothing is summed across lanes, and a row's arithmetic is the same
// whatever the other rows are.
#pragma once

#include <algorithm>

#include "formats/format.h"
#include "matmul/tile.h"

namespace paceline::ISA {

constexpr int WAYS = REGISTERS / 16;  // vectors of columns that share each load of an input

// 32 inputs, rounded to signed bytes.
struct Activations {
    int8_t codes[BLOCK];
    float scale;
    union {
        int32_t offset;  // what the weights' zero point adds to the group's dot product, negated
        float sum;       // of the group, for weights with a bias
    } groups[2];
};

template <class F> struct PackedTile {
    using Product = Dot<typename F::Codes>;
    static constexpr int N_GROUPS = BLOCK / F::GROUP, N_BLOCKS = F::WEIGHTS / BLOCK;
    static_assert(!Biased<F> || Product::ZERO == 0);
    static_assert(sizeof(F) <= 1.1 * F::GGUF_BYTES * LANES);

    struct Decoded {
        Ints quads[WAYS][BLOCK / 4];
        Floats scales[WAYS][N_GROUPS], biases[WAYS][N_GROUPS];
    };

    static void pack(const uint8_t * from, size_t row_bytes, int n_columns, int n_units, uint8_t * to) {
        if (n_columns < WAYS * LANES) std::memset(to, 0, n_units * WAYS * sizeof(F));
        for (F * unit = reinterpret_cast<F *>(to); n_units--; unit += WAYS, from += F::GGUF_BYTES) {
            for (int column = 0; column < n_columns; column++) unit[column / LANES].set(column % LANES, from + column * row_bytes);
        }
    }

    static void quantise(const float * from, int n_blocks, void * to) {
        for (auto * out = static_cast<Activations *>(to); n_blocks--; out++, from += BLOCK) {
            Floats largest = {};
            UNROLL for (int i = 0; i < BLOCK; i += LANES) largest = max(largest, abs(load<Floats>(from + i)));
            const float top = max_of(largest), inverse = top > 1e-30f ? 127 / top : 0;
            out->scale = top / 127;
            UNROLL for (int g = 0; g < N_GROUPS; g++) {
                Ints total = {};
                UNROLL for (int i = g * F::GROUP; i < (g + 1) * F::GROUP; i += LANES) {
                    const Ints codes = nearest(load<Floats>(from + i) * inverse);
                    to_bytes(out->codes + i, codes);
                    total = Ints(Words(total) + Words(codes));
                }
                const float sum = sum_of(to_floats(total));
                if constexpr (Biased<F>) out->groups[g].sum = sum * out->scale;
                else out->groups[g].offset = nearest(splat(-Product::ZERO * sum))[0];
            }
        }
    }

    static INLINE Decoded decode(const F * unit, int block) {
        Decoded weights;
        UNROLL for (int way = 0; way < WAYS; way++) {
            UNROLL for (int j = 0; j < BLOCK / 4; j++) weights.quads[way][j] = Product::prepare(unit[way].quad(block, j));
            UNROLL for (int g = 0; g < N_GROUPS; g++) {
                weights.scales[way][g] = unit[way].scale(block * N_GROUPS + g);
                if constexpr (Biased<F>) weights.biases[way][g] = unit[way].bias(block * N_GROUPS + g);
            }
        }
        return weights;
    }

    // Adds a block's products to the sums of N rows. Their chains of additions run side by side.
    template <int N> static INLINE void accumulate(const Decoded & weights, const Row * rows, int block, Floats (*sums)[WAYS]) {
        const Activations * inputs[N];
        Product dots[N][WAYS][N_GROUPS];
        UNROLL for (int r = 0; r < N; r++) inputs[r] = static_cast<const Activations *>(rows[r].input) + block;
        UNROLL for (int step = 0; step < BLOCK / 4; step++) {
            const int g = step % N_GROUPS, j = g * F::GROUP / 4 + step / N_GROUPS;
            UNROLL for (int r = 0; r < N; r++) {
                const Ints quad = splat(load<int32_t>(inputs[r]->codes + 4 * j));
                UNROLL for (int way = 0; way < WAYS; way++) {
                    if (step < N_GROUPS) dots[r][way][g].start(Product::ZERO ? inputs[r]->groups[g].offset : 0);
                    dots[r][way][g].add(weights.quads[way][j], quad);
                }
            }
        }
        UNROLL for (int r = 0; r < N; r++) {
            UNROLL for (int way = 0; way < WAYS; way++) {
                Floats product = to_floats(dots[r][way][0].total()) * weights.scales[way][0];
                if constexpr (N_GROUPS == 2) product = fma(to_floats(dots[r][way][1].total()), weights.scales[way][1], product);
                Floats sum = fma(product, splat(inputs[r]->scale), sums[r][way]);
                if constexpr (Biased<F>) {
                    UNROLL for (int g = 0; g < N_GROUPS; g++) sum = fma(weights.biases[way][g], splat(inputs[r]->groups[g].sum), sum);
                }
                sums[r][way] = sum;
            }
        }
    }

    static void multiply(const Tile & tile, const Row * rows, int n_rows) {
        constexpr int TOGETHER = 2 / N_GROUPS, STRIDE = WAYS * sizeof(F) / N_BLOCKS;
        Floats sums[MAX_PANEL_ROWS][WAYS];
        for (int r = 0; r < n_rows; r++) std::fill_n(sums[r], WAYS, Floats{});
        const F * units = reinterpret_cast<const F *>(tile.weights);
        const uint8_t * ahead = tile.weights + PREFETCH_BYTES + WAYS * sizeof(F);
        for (unsigned block = 0; block < unsigned(tile.n_blocks); block++, ahead += STRIDE) {
            UNROLL for (int line = 0; line < STRIDE; line += 64) __builtin_prefetch(ahead + line);
            const Decoded weights = decode(units + block / N_BLOCKS * WAYS, block % N_BLOCKS);
            int r = 0;
            for (; r + TOGETHER <= n_rows; r += TOGETHER) accumulate<TOGETHER>(weights, rows + r, block, sums + r);
            if (TOGETHER > 1 && r < n_rows) accumulate<1>(weights, rows + r, block, sums + r);
        }
        for (int r = 0; r < n_rows; r++) {
            float * output = rows[r].output + tile.first_column;
            if (tile.n_columns == WAYS * LANES) std::memcpy(output, sums[r], sizeof sums[r]);
            else std::memcpy(output, sums[r], tile.n_columns * sizeof(float));
        }
    }

    static constexpr TileKernel KERNEL = {WAYS * LANES, F::WEIGHTS, WAYS * sizeof(F), sizeof(Activations), pack, quantise, multiply};
};

}  // namespace paceline::ISA
