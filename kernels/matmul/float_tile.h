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

    // These are a tile's columns. A last block that is not whole is copied, and filled up with zeros.
    struct Columns {
        const uint8_t * starts[COLUMNS];
        const int n_whole, bytes;
        uint8_t tails[COLUMNS][F::BYTES];

        explicit Columns(const Tile & tile)
            : n_whole(tile.length / BLOCK), bytes(tile.length * (F::BYTES / BLOCK)) {
            UNROLL
            for (int c = 0; c < COLUMNS; c++) {
                starts[c] = tile.matrix + (tile.first_column + std::min(c, tile.n_columns - 1)) * bytes;
                if (n_whole == tile.n_blocks) continue;
                std::fill_n(tails[c], F::BYTES, 0);
                std::copy(starts[c] + n_whole * F::BYTES, starts[c] + bytes, tails[c]);
            }
        }
    };

    // Multiplies the tile by N rows. For every block, it prefetches `step` bytes of each column of
    // the next tile.
    template <int N> static void multiply_rows(const Tile & tile, const Columns & columns, const Row * rows,
                                               const Inputs * inputs, int stride, const uint8_t * ahead,
                                               int step) {
        Floats sums[N][COLUMNS] = {};
        const auto add_block = [&](auto && of_column) ALWAYS {
            UNROLL
            for (int i = 0; i < BLOCK; i += LANES) {
                Floats weights[COLUMNS];
                UNROLL
                for (int c = 0; c < COLUMNS; c++) weights[c] = F::floats(of_column(c), i);
                UNROLL
                for (int r = 0; r < N; r++) {
                    const Floats input = load<Floats>(&inputs[r][i]);
                    UNROLL
                    for (int c = 0; c < COLUMNS; c++) sums[r][c] = fma(weights[c], input, sums[r][c]);
                }
            }
        };
        const Walk walk = best_walk();
        for (int block = 0; block < columns.n_whole; block++, inputs += stride, ahead += step) {
            for (int line = 0; line < step; line += 64) {
                UNROLL
                for (int c = 0; c < COLUMNS; c++) walk.prefetch(ahead + c * columns.bytes + line);
            }
            add_block([&](int c) ALWAYS { return columns.starts[c] + block * F::BYTES; });
        }
        if (columns.n_whole < tile.n_blocks) add_block([&](int c) ALWAYS { return columns.tails[c]; });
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
        const Columns columns(tile);
        const uint8_t * ahead = columns.starts[0] + COLUMNS * columns.bytes;
        for (int pass = 0, row = 0; pass < n_passes; pass++, ahead += tile.n_blocks * step) {
            const int count = ceil_div(n_rows - row, n_passes - pass);
            loops[count - 1](tile, columns, panel.rows + row, static_cast<const Inputs *>(interleaved) + row,
                             n_rows, ahead, step);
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
