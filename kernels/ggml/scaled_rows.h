// This kernel multiplies each row by one number, such as an expert's output by its weight. ggml would
// divide to find that number again for every value of the row.
#pragma once

#include "arena.h"
#include "kernels.h"

namespace paceline::scaled_rows {

struct Scaling {
    View input, output;  // float [length, rows...]
    View factors;        // float [1, rows...]
};

inline void run(const Scaling & op, const Team & team, void *) {
    team.share(op.input.n_rows(), [&](int64_t row) {
        const float *input = op.input.nth_row<float>(row), factor = *op.factors.nth_row<float>(row);
        float * output = op.output.nth_row<float>(row);
        for (int64_t i = 0; i < op.input.shape[0]; i++) output[i] = input[i] * factor;
    });
}

inline constexpr Kernel<Scaling> KERNEL = {no_scratch, run};

}  // namespace paceline::scaled_rows
