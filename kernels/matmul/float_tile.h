// This is the inner loop for float weights. They are not packed, since graphs may use them in other ops.
#pragma once

#include <algorithm>
#include <utility>

#include "arena.h"
#include "formats/rows.h"
#include "matmul/tile.h"
#include "walk.h"

namespace paceline::ISA {

template <class F> struct FloatTile {
    static constexpr int COLUMNS = 4, MAX_ROWS = REGISTERS == 32 ? 6 : 2;
    using Inputs = std::array<float, BLOCK>;

    static const uint8_t * column_of(const Tile & tile, int c) {
        return tile.matrix + (tile.first_column + c) * tile.n_blocks * F::BYTES;
    }

    // Multiplies the tile by N rows. For every block, it prefetches `step` bytes of each column of
    // the next tile.
    template <int N> static void multiply_rows(const Tile & tile, const Row * rows, const Inputs * inputs,
                                               int stride, const uint8_t * ahead, int step) {
        const uint8_t * columns[COLUMNS];
        UNROLL
        for (int c = 0; c < COLUMNS; c++) columns[c] = column_of(tile, std::min(c, tile.n_columns - 1));
        Floats sums[N][COLUMNS] = {};
        const Walk walk = best_walk();
        for (int block = 0; block < tile.n_blocks; block++, inputs += stride, ahead += step) {
            for (int line = 0; line < step; line += 64) {
                UNROLL
                for (int c = 0; c < COLUMNS; c++) walk.prefetch(ahead + c * tile.n_blocks * F::BYTES + line);
            }
            UNROLL
            for (int i = 0; i < BLOCK; i += LANES) {
                Floats weights[COLUMNS];
                UNROLL
                for (int c = 0; c < COLUMNS; c++) weights[c] = F::floats(columns[c] + block * F::BYTES, i);
                UNROLL
                for (int r = 0; r < N; r++) {
                    const Floats input = load<Floats>(&inputs[r][i]);
                    UNROLL
                    for (int c = 0; c < COLUMNS; c++) sums[r][c] = fma(weights[c], input, sums[r][c]);
                }
            }
        }
        UNROLL
        for (int r = 0; r < N; r++) {
            UNROLL
            for (int c = 0; c < COLUMNS; c++) {
                if (c < tile.n_columns) rows[r].output[tile.first_column + c] = sum_of(sums[r][c]);
            }
        }
    }

    static void multiply(const Tile & tile, const Panel & panel, const void * interleaved) {
        static constexpr auto loops = []<int... I>(std::integer_sequence<int, I...>) {
            return std::array{multiply_rows<I + 1>...};
        }(std::make_integer_sequence<int, MAX_ROWS>());
        const int n_rows = panel.n_rows, n_passes = ceil_div(n_rows, MAX_ROWS), step = F::BYTES / n_passes;
        const uint8_t * ahead = column_of(tile, COLUMNS);
        for (int pass = 0, row = 0; pass < n_passes; pass++, ahead += tile.n_blocks * step) {
            const int count = ceil_div(n_rows - row, n_passes - pass);
            loops[count - 1](tile, panel.rows + row, static_cast<const Inputs *>(interleaved) + row, n_rows,
                             ahead, step);
            row += count;
        }
    }

    static void copy(const float * from, int n_blocks, void * to) {
        std::copy_n(from, n_blocks * BLOCK, static_cast<float *>(to));
    }

    static constexpr TileKernel KERNEL = {COLUMNS, BLOCK, COLUMNS * F::BYTES, 1,        sizeof(Inputs),
                                          nullptr, copy,  interleave<Inputs>, multiply, nullptr};
};

}  // namespace paceline::ISA
