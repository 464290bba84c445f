// This kernel stores the snapshots of a convolution's state, which are a few floats for each of
// thousands of channels. ggml would make a call for each, and a pass of one token would use one thread.
#pragma once

#include <algorithm>

#include "arena.h"
#include "kernels.h"

namespace paceline::short_rows {

constexpr int64_t LONGEST = 8;          // Rows have at most this many floats.
constexpr int64_t TASK_CHANNELS = 512;  // Each task stores all the rows of this many channels.

struct Scatter {
    View input, output;  // float [length, rows, channels, sequences]
    View places;         // int32 [rows]: the output row for each input row
};

inline void run(const Scatter & op, const Team & team, void *) {
    const View input = op.input, output = op.output;
    const int64_t n_pieces = ceil_div(input.shape[2], TASK_CHANNELS);
    team.share(input.shape[3] * n_pieces, [&](int64_t task) {
        const int64_t sequence = task / n_pieces, first = task % n_pieces * TASK_CHANNELS;
        const int64_t end = std::min(first + TASK_CHANNELS, input.shape[2]);
        for (int64_t row = 0; row < input.shape[1]; row++) {
            const int64_t place = op.places.row<int32_t>(0)[row];
            // The channels are the inner loop, since a loop over one row would be compiled to a call.
            for (int64_t i = 0; i < input.shape[0]; i++) {
                for (int64_t channel = first; channel < end; channel++)
                    output.row<float>(place, channel, sequence)[i] =
                        input.row<float>(row, channel, sequence)[i];
            }
        }
    });
}

inline constexpr Kernel<Scatter> KERNEL = {no_scratch, run};

}  // namespace paceline::short_rows
