// Winograd's identity gets two products from one multiplication and two additions:
//
//     w0 a0 + w1 a1  =  (w0 + a1) (w1 + a0)  -  w0 w1  -  a0 a1
//
// The last two terms belong to a column alone and to a row alone, so each is computed once. The sums are whole
// numbers, and so the same as without the identity. It pays where adders stand idle beside the multipliers.
#pragma once

#include "formats/format.h"
#include "matmul/streams.h"

namespace paceline::ISA {

// A code plus an input must fit in a byte, which takes up to an eighth of the inputs' range. Formats with units
// of 256 can spare that, because ggml rounds their inputs far more coarsely. Codes of two bits take next to none.
template <class F> concept Pairable =
    HAS_WHOLE_BYTE_DOT && F::GROUP == BLOCK && ((Biased<F> && F::WEIGHTS == 256) || F::Codes::LARGEST == 3);

template <class F> struct Winograd {
    // The dot product takes one unsigned byte and one signed. These shifts put the two sums in those ranges.
    static constexpr int DOWN = (F::Codes::LARGEST + 1) / 2, UP = 128 - DOWN, LARGEST_INPUT = UP;
    // Quad j is paired with quad j + HALF. Leaving the last of each half alone keeps all pipes equally busy.
    static constexpr int HALF = BLOCK / 8, N_PAIRS = HALF - 1;

    // A Zen core has two pipes that multiply vectors and two more that add them. Intel's have two in all.
    static bool is_faster(int n_rows) { return n_rows >= 8 && is_amd(); }

    // Returns what a block of a row's codes adds to each of its paired dot products.
    static INLINE int32_t row_term(const int8_t * codes) {
        Ints terms = {};
        UNROLL
        for (int i = 0; i < BLOCK / 2; i += LANES) {
            const Ints first = from_bytes(codes + i), second = from_bytes(codes + i + BLOCK / 2);
            terms += lane_numbers() + i < 4 * N_PAIRS ? (second + UP) * first - second * DOWN : Ints{};
        }
        return sum_of(to_floats(terms));
    }

    // Shifts a block of codes in place, and returns what each column adds to its paired dot products.
    static INLINE Ints shift(Ints (&quads)[BLOCK / 4]) {
        Dot<typename F::Codes> term;
        term.start(0);
        UNROLL
        for (int j = 0; j < N_PAIRS; j++) {
            quads[j] = Ints(ByteLanes(quads[j]) + uint8_t(UP));
            quads[j + HALF] = Ints(ByteLanes(quads[j + HALF]) - uint8_t(DOWN));
            term.add(quads[j], quads[j + HALF]);
        }
        return term.total();
    }

    // Multiplies a block's shifted codes by those of N rows.
    template <int N, class Activations>
    static INLINE void multiply(const Ints (&quads)[WAYS][BLOCK / 4], const Ints (&column_terms)[WAYS],
                                const Activations * inputs, Ints (&totals)[N][WAYS][1]) {
        Dot<typename F::Codes> dots[N][WAYS];
        UNROLL
        for (int j = HALF - 1; j >= 0; j--) {
            UNROLL
            for (int r = 0; r < N; r++) {
                const Ints first = splat(load<int32_t>(inputs[r].codes + 4 * j)),
                           second = splat(load<int32_t>(inputs[r].codes + 4 * (j + HALF)));
                UNROLL
                for (int way = 0; way < WAYS; way++) {
                    auto & dot = dots[r][way];
                    if (j == HALF - 1) dot.sum = inputs[r].paired_start[0] - column_terms[way];
                    if (j < N_PAIRS) dot.add(plus(quads[way][j], second), plus(quads[way][j + HALF], first));
                    else dot.add(quads[way][j], first), dot.add(quads[way][j + HALF], second);
                    if (j == 0) totals[r][way][0] = dot.total();
                }
            }
        }
    }

private:
    static INLINE Ints plus(Ints a, Ints b) { return Ints(ByteLanes(a) + ByteLanes(b)); }
};

}  // namespace paceline::ISA
