// This inner loop serves every quantised format. It decodes a block of weights into registers, then
// multiplies all rows by it.
//
// Lanes are output columns, so nothing is summed across lanes, and a row's arithmetic is the same
// whatever the other rows are.
#pragma once

#include <algorithm>
#include <bit>

#include "formats/format.h"
#include "matmul/in_place.h"
#include "matmul/streams.h"
#include "matmul/winograd.h"
#ifdef HAS_MATRIX_UNIT
#include "matmul/matrix_loop.h"
#endif

namespace paceline::ISA {

template <class F> struct PackedTile {
    using Product = Dot<typename F::Codes>;
    static constexpr int N_GROUPS = BLOCK / F::GROUP, N_BLOCKS = F::WEIGHTS / BLOCK;
    static_assert(!Biased<F> || Product::ZERO == 0);
    static_assert(sizeof(F) <= F::MOST_GROWTH * F::GGUF_BYTES * LANES);

    static constexpr float LARGEST_INPUT = [] {
        if constexpr (Pairable<F>) return Winograd<F>::LARGEST_INPUT;
        else return 127;
    }();

    // This holds a block of 32 inputs, rounded to signed bytes.
    struct Activations {
        int8_t codes[BLOCK];
        float scale;
        // Each group's dot product starts from the carrier, minus what the weights' zero point will add.
        [[no_unique_address]] std::array<int32_t, Product::ZERO ? N_GROUPS : 0> starts;
        [[no_unique_address]] std::array<float, Biased<F> ? N_GROUPS : 0> sums;
        // A paired dot product starts from that, minus the row's own term.
        [[no_unique_address]] std::array<int32_t, Pairable<F>> paired_start;
    };

    // This turns a group's dot products into its share of a row's sums. They started from the carrier, so they
    // need no conversion to float, and one fused multiply-add removes the carrier and scales them exactly.
    struct Scaling {
        Floats scale, carried;
        [[no_unique_address]] std::array<Floats, Biased<F>> bias;

        INLINE Floats add(Floats sum, Ints total, const Activations & input, int group) const {
            sum = fma(fma(Floats(total), scale, carried), splat(input.scale), sum);
            if constexpr (Biased<F>) sum = fma(bias[0], splat(input.sums[group]), sum);
            return sum;
        }
    };

    struct Decoded {
        Ints quads[WAYS][BLOCK / 4];
        Scaling scaling[WAYS][N_GROUPS];
    };

    struct Paired : Decoded {
        Ints column_terms[WAYS];

        INLINE explicit Paired(const Decoded & weights) : Decoded(weights) {
            UNROLL
            for (int way = 0; way < WAYS; way++) column_terms[way] = Winograd<F>::shift(this->quads[way]);
        }
    };

    static void pack(const Tile & from, const Tile & to) {
        const InPlace<F> source(from);
        const Streams<F> streams(to);
        for (unsigned unit = 0; unit < unsigned(to.n_blocks / N_BLOCKS); unit++) {
            for (int way = 0; way < WAYS; way++) source.pack(unit, way, streams.at(unit, way));
        }
    }

    static void quantise(const float * from, int n_blocks, void * to) {
        for (auto * out = static_cast<Activations *>(to); n_blocks--; out++, from += BLOCK) {
            Floats largest = {};
            UNROLL
            for (int i = 0; i < BLOCK; i += LANES) largest = max(largest, abs(load<Floats>(from + i)));
            const float top = max_of(largest), inverse = top > 1e-30f ? LARGEST_INPUT / top : 0;
            out->scale = top / LARGEST_INPUT;
            UNROLL
            for (int g = 0; g < N_GROUPS; g++) {
                Ints total = {};
                UNROLL
                for (int i = g * F::GROUP; i < (g + 1) * F::GROUP; i += LANES) {
                    const Ints codes = nearest(load<Floats>(from + i) * inverse);
                    to_bytes(out->codes + i, codes);
                    total = Ints(Words(total) + Words(codes));
                }
                const float sum = sum_of(to_floats(total));
                if constexpr (Biased<F>) out->sums[g] = sum * out->scale;
                if constexpr (Product::ZERO != 0)
                    out->starts[g] = std::bit_cast<int32_t>(CARRIER - Product::ZERO * sum);
            }
            if constexpr (Pairable<F>)
                out->paired_start[0] = start_of(*out, 0) - Winograd<F>::row_term(out->codes);
        }
    }

    static INLINE Decoded decode(const F * const (&units)[WAYS], unsigned block) {
        Decoded weights;
        UNROLL
        for (int way = 0; way < WAYS; way++) {
            // clang-format off
            if constexpr (requires { &F::quads; }) units[way]->quads(block, weights.quads[way]);
            else
                UNROLL
                for (int j = 0; j < BLOCK / 4; j++) weights.quads[way][j] = units[way]->quad(block, j);
            // clang-format on
            UNROLL
            for (int g = 0; g < N_GROUPS; g++) {
                Scaling & scaling = weights.scaling[way][g];
                scaling.scale = units[way]->scale(block * N_GROUPS + g);
                scaling.carried = scaling.scale * -CARRIER;
                if constexpr (Biased<F>) scaling.bias[0] = units[way]->bias(block * N_GROUPS + g);
            }
        }
        return weights;
    }

    static INLINE int32_t start_of(const Activations & input, int group) {
        return Product::ZERO ? input.starts[group] : std::bit_cast<int32_t>(CARRIER);
    }

    // Multiplies a block's codes by those of N rows. Their chains of additions run side by side.
    template <int N> static INLINE void multiply_codes(const Decoded & weights, const Activations * inputs,
                                                       Ints (&totals)[N][WAYS][N_GROUPS]) {
        Product dots[N][WAYS][N_GROUPS];
        UNROLL
        for (int step = 0; step < BLOCK / 4; step++) {
            const int g = step % N_GROUPS, j = g * F::GROUP / 4 + step / N_GROUPS;
            UNROLL
            for (int r = 0; r < N; r++) {
                const Ints quad = splat(load<int32_t>(inputs[r].codes + 4 * j));
                UNROLL
                for (int way = 0; way < WAYS; way++) {
                    if (step < N_GROUPS) dots[r][way][g].start(start_of(inputs[r], g));
                    dots[r][way][g].add(weights.quads[way][j], quad);
                    if (step >= BLOCK / 4 - N_GROUPS) totals[r][way][g] = dots[r][way][g].total();
                }
            }
        }
    }

    template <int N> static INLINE void multiply_codes(const Paired & weights, const Activations * inputs,
                                                       Ints (&totals)[N][WAYS][N_GROUPS]) {
        Winograd<F>::multiply(weights.quads, weights.column_terms, inputs, totals);
    }

#ifdef HAS_TWO_ROW_DOT
    template <int N>
        requires(N % 2 == 0)
    static INLINE void multiply_codes(const Decoded & weights, const Activations * inputs,
                                      Ints (&totals)[N][WAYS][N_GROUPS]) {
        UNROLL
        for (int r = 0; r < N; r += 2) {
            UNROLL
            for (int i = 0; i < WAYS * N_GROUPS; i++) {
                const int way = i / N_GROUPS, g = i % N_GROUPS;
                TwoRowDot dot;
                dot.start(start_of(inputs[r], g), start_of(inputs[r + 1], g));
                UNROLL
                for (int at = g * F::GROUP; at < (g + 1) * F::GROUP; at += 8)
                    dot.add(weights.quads[way] + at / 4, inputs[r].codes + at, inputs[r + 1].codes + at);
                totals[r][way][g] = dot.total(0), totals[r + 1][way][g] = dot.total(1);
            }
        }
    }
#endif

    // Adds a block's products to the sums of N rows.
    template <int N>
    static INLINE void accumulate(const auto & weights, const Activations * inputs, Floats (*sums)[WAYS]) {
        Ints totals[N][WAYS][N_GROUPS];
        multiply_codes<N>(weights, inputs, totals);
        UNROLL
        for (int r = 0; r < N; r++) {
            UNROLL
            for (int way = 0; way < WAYS; way++) {
                Floats sum = sums[r][way];
                UNROLL
                for (int g = 0; g < N_GROUPS; g++)
                    sum = weights.scaling[way][g].add(sum, totals[r][way][g], inputs[r], g);
                sums[r][way] = sum;
            }
        }
    }

    static INLINE void accumulate_all(const auto & weights, const Activations * inputs, int n_rows,
                                      Floats (*sums)[WAYS]) {
        // This many rows give enough independent chains of additions to hide the latency of each.
        constexpr int TOGETHER = 4 / N_GROUPS;
        const Activations * const end = inputs + (n_rows & -TOGETHER);
        for (; inputs != end; inputs += TOGETHER, sums += TOGETHER)
            accumulate<TOGETHER>(weights, inputs, sums);
        if (TOGETHER > 2 && n_rows & 2) accumulate<2>(weights, inputs, sums), inputs += 2, sums += 2;
        if (n_rows & 1) accumulate<1>(weights, inputs, sums);
    }

    template <class Units> static INLINE void run_loop(const Tile & tile, const Activations * inputs,
                                                       int n_rows, Floats (*sums)[WAYS]) {
#ifdef HAS_MATRIX_UNIT
        using Loop = MatrixLoop<F, PackedTile>;
        if (Loop::is_faster(tile, n_rows))
            return Loop::template run<Units>(tile, inputs, n_rows, sums, Ints(splat(CARRIER)));
#endif
        if constexpr (Pairable<F>) {
            if (Winograd<F>::is_faster(n_rows)) return run_blocks<Units, Paired>(tile, inputs, n_rows, sums);
        }
        run_blocks<Units, Decoded>(tile, inputs, n_rows, sums);
    }

    template <class Units, class Weights> static INLINE void run_blocks(const Tile & tile,
                                                                        const Activations * inputs,
                                                                        int n_rows, Floats (*sums)[WAYS]) {
        Units source(tile);
        for (unsigned unit = 0; unit < unsigned(tile.n_blocks) / N_BLOCKS; unit++) {
            const F * units[WAYS];
            UNROLL
            for (int way = 0; way < WAYS; way++) units[way] = &source.at(unit, way);
            _Pragma("GCC unroll 1")
            for (unsigned block = 0; block < N_BLOCKS; block++, inputs += n_rows) {
                source.prefetch(unit, block);
                accumulate_all(Weights(decode(units, block)), inputs, n_rows, sums);
            }
        }
    }

    // `Units` is where the weights come from: `Streams` if they are packed, or else `InPlace`.
    template <class Units>
    static void multiply(const Tile & tile, const Panel & panel, const void * interleaved) {
        const int n_rows = panel.n_rows;
        const auto * inputs = static_cast<const Activations *>(interleaved);
        Floats sums[MAX_PANEL_ROWS][WAYS];
        for (int r = 0; r < n_rows; r++) {
            std::fill_n(sums[r], WAYS, Floats{});
            UNROLL
            for (int way = 0; way < WAYS; way++)
                __builtin_prefetch(panel.rows[r].output + tile.first_column + way * LANES, 1);
        }
        run_loop<Units>(tile, inputs, n_rows, sums);
        for (int r = 0; r < n_rows; r++) {
            float * output = panel.rows[r].output + tile.first_column;
            if (tile.n_columns == WAYS * LANES) std::memcpy(output, sums[r], sizeof sums[r]);
            else std::memcpy(output, sums[r], tile.n_columns * sizeof(float));
        }
    }

    static constexpr TileKernel KERNEL = {
        WAYS * LANES, F::WEIGHTS, WAYS * sizeof(F),        MOST_TURNS,           sizeof(Activations),
        pack,         quantise,   interleave<Activations>, multiply<InPlace<F>>, multiply<Streams<F>>};
};

}  // namespace paceline::ISA
