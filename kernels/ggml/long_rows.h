// This kernel shares the copying of recurrent states among all threads. Each state is one row of up
// to several MB, which ggml would give to a single thread.
#pragma once

#include <algorithm>

#include "arena.h"
#include "kernels.h"

namespace paceline::long_rows {

constexpr int64_t PIECE = 8192;  // Each task copies this many floats.

struct Copy {
    View input, output;
    View picks;  // int32 [rows]: the input row for each output row; optional
};

inline void run(const Copy & op, const Team & team, void *) {
    const int64_t length = op.output.shape[0], n_pieces = ceil_div(length, PIECE);
    team.share(op.output.n_rows() * n_pieces, [&](int64_t task) {
        const int64_t row = task / n_pieces, first = task % n_pieces * PIECE;
        const float * from = op.input.nth_row<float>(op.picks.data ? op.picks.row<int32_t>(0)[row] : row);
        std::copy_n(from + first, std::min(PIECE, length - first), op.output.nth_row<float>(row) + first);
    });
}

inline constexpr Kernel<Copy> KERNEL = {no_scratch, run};

}  // namespace paceline::long_rows
