// This loop has the matrix unit multiply a wide panel's codes. The scaling is `PackedTile`'s, and so are the results.
#pragma once

#include <algorithm>

#include "matmul/streams.h"

namespace paceline::ISA {

template <class F, class Packed> struct MatrixLoop {
    using Activations = typename Packed::Activations;
    using Decoded = typename Packed::Decoded;
    static constexpr int ROWS = MatrixUnit::ROWS, N_BLOCKS = Packed::N_BLOCKS;

    // Sums leave the unit once for each group of weights. With groups of 16 that costs what the unit saves.
    static bool is_faster(const Tile & tile, int n_rows) {
        return F::GROUP == MatrixUnit::DEPTH && tile.n_blocks % 2 == 0 && n_rows >= MatrixUnit::MIN_ROWS;
    }

    // Takes two blocks at a time. It reads up to ROWS inputs past the panel's last, and ignores their products.
    template <class Units> static void run(const Tile & tile, const Activations * inputs, int n_rows,
                                           Floats (*sums)[WAYS], const Ints & carrier) {
        Units source(tile);
        const F * units[WAYS];
        Decoded weights[2];
        for (unsigned first = 0; first < unsigned(tile.n_blocks); first += 2, inputs += 2 * n_rows) {
            _Pragma("GCC unroll 1")
            for (unsigned i = 0; i < 2; i++) {
                const unsigned unit = (first + i) / N_BLOCKS, block = (first + i) % N_BLOCKS;
                if (block == 0) units[0] = &source.at(unit, 0), units[1] = &source.at(unit, 1);
                source.prefetch(unit, block);
                keep_signed(Packed::decode(units, block), weights[i]);
            }
            for (int r = 0; r < n_rows; r += ROWS)
                accumulate(weights, {inputs + r, inputs + n_rows + r}, std::min(ROWS, n_rows - r), sums + r,
                           carrier);
        }
    }

private:
    // The unit takes signed weights, so no row needs a start of its own.
    static INLINE void keep_signed(const Decoded & from, Decoded & to) {
        UNROLL
        for (int way = 0; way < WAYS; way++) {
            UNROLL
            for (int j = 0; j < BLOCK / 4; j++)
                to.quads[way][j] = Ints(ByteLanes(from.quads[way][j]) - uint8_t(Packed::Product::ZERO));
            to.scaling[way][0] = from.scaling[way][0];
        }
    }

    static INLINE void accumulate(const Decoded (&weights)[2], const Activations * const (&inputs)[2],
                                  int n_rows, Floats (*sums)[WAYS], const Ints & carrier) {
        Ints totals[2][WAYS][ROWS];
        MatrixUnit::multiply<0>(inputs[0]->codes, sizeof(Activations), weights[0].quads, carrier);
        MatrixUnit::multiply<1>(inputs[1]->codes, sizeof(Activations), weights[1].quads, carrier);
        MatrixUnit::get_totals<0>(totals[0]);
        MatrixUnit::get_totals<1>(totals[1]);
        const typename Packed::Scaling scaling[2][WAYS] = {
            {weights[0].scaling[0][0], weights[0].scaling[1][0]},
            {weights[1].scaling[0][0], weights[1].scaling[1][0]}};
        for (int r = 0; r < n_rows; r++) {
            Floats row[WAYS] = {sums[r][0], sums[r][1]};
            UNROLL
            for (int i = 0; i < 2 * WAYS; i++) {
                const int block = i / WAYS, way = i % WAYS;
                row[way] = scaling[block][way].add(row[way], totals[block][way][r], inputs[block][r], 0);
            }
            sums[r][0] = row[0], sums[r][1] = row[1];
        }
    }
};

}  // namespace paceline::ISA
