// This mat-mul covers the types and row lengths that the kernels lack, by calling ggml's dot product
// on one pair of rows at a time. ggml's own mat-mul changes its arithmetic with the batch width,
// which would break exact mode.
#pragma once

#include <algorithm>

#include "arena.h"
#include "ggml/adapter.h"
#include "kernels.h"

namespace paceline::row_by_row {

constexpr int64_t TASK_COLUMNS = 16;

struct Operands {
    const ggml_type_traits_cpu &weights, &inputs;
    size_t input_bytes;

    explicit Operands(const MatMul & op)
        : weights(*cpu->type_traits(ggml_type(op.format))),
          inputs(*cpu->type_traits(weights.vec_dot_type)),
          input_bytes(round_up(ggml_row_size(weights.vec_dot_type, op.input.shape[0]), 64)) {}
};

inline bool accepts(const MatMul & op) {
    return Operands(op).weights.vec_dot && Operands(op).inputs.from_float;
}

inline size_t scratch_bytes(const MatMul & op, int) {
    Arena arena;
    arena.take<char>(op.input.n_rows() * Operands(op).input_bytes);
    return arena.bytes();
}

inline void run(const MatMul & op, const Team & team, void * scratch) {
    const Operands of(op);
    const int64_t length = op.input.shape[0], n_columns = op.weights.shape[1];
    char * inputs = Arena(scratch).take<char>(0);
    for (int64_t r = team.rank; r < op.input.n_rows(); r += team.size) {
        of.inputs.from_float(op.input.nth_row<float>(r), inputs + r * of.input_bytes, length);
    }
    team.wait_for_all();
    team.share(ceil_div(n_columns, TASK_COLUMNS), [&](int64_t task) {
        op.for_each_row([&](int64_t matrix, int64_t input, float * output) {
            for (int64_t c = task * TASK_COLUMNS; c < std::min(n_columns, (task + 1) * TASK_COLUMNS); c++) {
                if (matrix < 0) output[c] = 0;
                else
                    of.weights.vec_dot(length, output + c, 0, op.weights.row<char>(c, matrix), 0,
                                       inputs + input * of.input_bytes, 0, 1);
            }
        });
    });
}

inline constexpr MatMulKernel KERNEL = {nullptr, nullptr, nullptr, scratch_bytes, run};

}  // namespace paceline::row_by_row
