// Making a matrix's sketch, which has two bits for each weight.
#pragma once

#include <cmath>
#include <vector>

#include "ggml/adapter.h"
#include "ggml/packing.h"

namespace paceline::sketching {

constexpr int UNIT = SketchUnit::WEIGHTS;

// For normally distributed weights, the best four even levels are about one standard deviation apart.
inline SketchUnit unit_of(const float * weights) {
    constexpr int PER_PLANE = UNIT / 4;
    float squares[PER_PLANE] = {}, total = 0;
    for (int plane = 0; plane < 4; plane++) {
        for (int i = 0; i < PER_PLANE; i++)
            squares[i] += weights[plane * PER_PLANE + i] * weights[plane * PER_PLANE + i];
    }
    for (const float part : squares) total += part;
    const float gap = std::sqrt(total / UNIT);
    SketchUnit unit = {ggml_fp32_to_fp16(gap / 2), {}};
    for (int i = 0; i < PER_PLANE; i++) {
        int32_t codes = 0;
        for (int plane = 0; plane < 4; plane++) {
            const float weight = weights[plane * PER_PLANE + i];
            codes |= ((weight > -gap) + (weight > 0) + (weight > gap)) << 2 * plane;
        }
        unit.codes[i] = codes;
    }
    return unit;
}

// The mean row is left out. It adds the same amount to every product, and would use up the four levels.
inline PackedCopy sketch_of(ggml_type type, const View & weights) {
    constexpr int64_t N_SAMPLED = 256, TASK_ROWS = 256;
    const int64_t length = weights.shape[0], n_rows = weights.shape[1], n_units = length / UNIT;
    const auto to_floats = ggml_get_type_traits(type)->to_float;
    std::vector<float> mean(length), sample(length);
    for (int64_t i = 0; i < N_SAMPLED; i++) {
        to_floats(weights.row<char>(i * n_rows / N_SAMPLED), sample.data(), length);
        for (int64_t j = 0; j < length; j++) mean[j] += sample[j] / N_SAMPLED;
    }
    const std::unique_ptr<SketchUnit[]> units(new SketchUnit[n_rows * n_units]);
    in_parallel(ceil_div(n_rows, TASK_ROWS), [&](int64_t task) {
        std::vector<float> row(length);
        for (int64_t r = task * TASK_ROWS; r < std::min(n_rows, (task + 1) * TASK_ROWS); r++) {
            to_floats(weights.row<char>(r), row.data(), length);
            for (int64_t j = 0; j < length; j++) row[j] -= mean[j];
            for (int64_t u = 0; u < n_units; u++) units[r * n_units + u] = unit_of(row.data() + u * UNIT);
        }
    });
    const View plain = View::matrix(units.get(), length, n_rows, n_units * sizeof(SketchUnit));
    return packed_copy(*kernels->matmul, Format::SKETCH, plain);
}

}  // namespace paceline::sketching
