// This is the kernels' interface. It does not depend on ggml.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "team.h"

namespace paceline {

// Each of these formats has a struct of the same name under formats/. The numbers are GGUF's type ids,
// except the sketch's.
// clang-format off
#define GGUF_FORMATS(X)                                                                            \
    X(Q4_0, 2) X(Q4_1, 3) X(Q5_0, 6) X(Q5_1, 7) X(Q8_0, 8) X(Q2_K, 10) X(Q3_K, 11) X(Q4_K, 12)     \
    X(Q5_K, 13) X(Q6_K, 14) X(IQ2_XXS, 16) X(IQ2_XS, 17) X(IQ3_XXS, 18) X(IQ4_NL, 20) X(IQ3_S, 21) \
    X(IQ2_S, 22) X(IQ4_XS, 23) X(MXFP4, 39) X(IQ1_S, 19) X(IQ1_M, 29) X(TQ1_0, 34) X(TQ2_0, 35)    \
    X(NVFP4, 40) X(Q1_0, 41) X(Q2_0, 42)
#define PACKED_FORMATS(X) GGUF_FORMATS(X) X(SKETCH, 1000)
// clang-format on

#define ENUMERATOR(name, id) name = id,
enum class Format : int32_t { PACKED_FORMATS(ENUMERATOR) F32 = 0, F16 = 1, BF16 = 30, F8_E4M3 = 43 };
#undef ENUMERATOR

// This is a sketch's unit before it is packed. Weight i has bits 2 * (i / 16) and up of byte i % 16.
struct SketchUnit {
    static constexpr int WEIGHTS = 64;
    uint16_t step;  // a half float
    uint8_t codes[WEIGHTS / 4];
};

// For weights of a given format and row length, the mat-mul either declines them, reads them only in GGUF's
// layout, or can do that and is faster if they are packed.
enum class Placement { DECLINED, IN_PLACE, BEST_PACKED };

// A view is a strided array of up to four dimensions, innermost first. Strides are in bytes.
struct View {
    char * data = nullptr;
    int64_t shape[4] = {};
    size_t stride[4] = {};

    static View matrix(const void * data, int64_t length, int64_t n_rows, size_t row_bytes) {
        return {static_cast<char *>(const_cast<void *>(data)),
                {length, n_rows, 1, 1},
                {0, row_bytes, n_rows * row_bytes}};
    }

    template <class T> T * row(int64_t i1, int64_t i2 = 0, int64_t i3 = 0) const {
        return reinterpret_cast<T *>(data + i1 * stride[1] + i2 * stride[2] + i3 * stride[3]);
    }
    template <class T> T * nth_row(int64_t n) const {
        return row<T>(n % shape[1], n / shape[1] % shape[2], n / shape[1] / shape[2]);
    }
    int64_t n_rows() const { return shape[1] * shape[2] * shape[3]; }
};

// output[column, row] = weights[:, column, matrix] . input[:, row]
struct MatMul {
    Format format;
    View weights;            // [length, columns, matrices]
    View input;              // float [length, rows...]
    View output;             // float [columns, rows...]
    View experts;            // int32 [choices, tokens]: each output row's matrix, or -1 for zeros; optional
    bool is_packed = false;  // Otherwise the weights are in GGUF's layout, with no gaps between rows.
    // If any bands are listed, only their columns are written. Band i begins at column i * BAND.
    std::span<const int32_t> bands = {};
    static constexpr int BAND = 32;

    // Calls `visit(matrix, input row, output)` for every output row.
    template <class Visit> void for_each_row(Visit && visit) const {
        for (int64_t i3 = 0; i3 < output.shape[3]; i3++) {
            for (int64_t i2 = 0; i2 < output.shape[2]; i2++) {
                const int64_t first = (i3 * input.shape[2] + i2) * input.shape[1],
                              matrix = i2 * weights.shape[2] / output.shape[2];
                for (int64_t i1 = 0; i1 < output.shape[1]; i1++) {
                    visit(experts.data ? experts.row<int32_t>(i2)[i1] : matrix, first + i1 % input.shape[1],
                          output.row<float>(i1, i2, i3));
                }
            }
        }
    }
};

// output = softmax(scale * query . keys + mask) . values, with grouped query heads.
struct Attention {
    static constexpr int SPAN = 128;  // This many positions share one softmax. Spans are merged in order.
    static constexpr uint16_t HIDDEN = 0xFC00;  // This is minus infinity as a half float.

    Format key_format, value_format;
    View queries;       // float [key size, rows, heads, sequences]
    View keys, values;  // [size, cells, key heads, sequences or 1]
    View mask;          // half [positions, rows, 1, sequences or 1]; optional
    View cells;         // int32 [positions, sequences]: each position's cell, or -1; optional
    View output;        // float [value size, heads, rows, sequences]
    // This optional array has one logit per head, which takes part in the softmax but has no value vector.
    const float * sinks;
    float scale;
    float soft_cap;  // Scores become soft_cap * tanh(score / soft_cap), unless this is 0.
    // If so, the keys are those of the rows themselves, as in an encoder, and several inputs may lie end to end.
    bool has_no_cache = false;

    int64_t n_positions() const { return mask.data ? mask.shape[0] : keys.shape[1]; }
};

// A function of each value, in floats. The input and the output may be the same memory.
struct Activation {
    enum Function { SIGMOID, GELU } function;
    View input, output;
};

// For each token in turn, the delta net updates and reads each head's square state:
//     state *= e^log_decay
//     state += rate * (value - state . key) key^T
//     output = state . query / sqrt(size)
struct DeltaNet {
    View queries, keys;      // float [size, key heads, tokens, sequences]; head h uses h % key heads
    View values;             // float [size, heads, tokens, sequences], with a size that divides by 32
    View log_decays, rates;  // float [1, heads, tokens, sequences]
    View states;             // float [size, size, heads, sequences], contiguous
    // The output is contiguous. It starts with the results, shaped like `values`. Snapshots of the
    // states after the last tokens follow, newest first, as many as fit.
    View output;
};

// A layer convolves each channel of its inputs over the last N_TAPS tokens and applies SiLU. The channels are
// then the queries, keys and values of a `DeltaNet`, with each query and key scaled to unit length.
//
// A sequence's pending tokens come before its inputs, and give no output. The window and the state move on
// past all tokens but the last `n_drafted`, which become the pending ones.
struct DeltaLayer {
    static constexpr int N_TAPS = 4, MAX_SIZE = 256;
    struct Pending {
        float * rows;  // There is room for `max_pending`, of `pending_floats()` each.
        int count;
    };

    int64_t size = 0, n_key_heads = 0, n_heads = 0;  // The size divides by 32.
    int max_pending = 0, n_drafted = 0;
    float epsilon = 0;                  // It is added to a squared length.
    const float * taps = nullptr;       // [N_TAPS, channels]
    const Pending * pending = nullptr;  // [sequences]
    View inputs;                        // float [channels, tokens, sequences]
    View log_decays, rates;             // float [1, heads, tokens, sequences]
    View windows;                       // float [(N_TAPS - 1) * channels, sequences]
    View states;                        // float [size * size * heads, sequences]
    View output;                        // float [size, heads, tokens, sequences]

    int64_t n_channels() const { return size * (2 * n_key_heads + n_heads); }
    int64_t pending_floats() const { return n_channels() + 2 * n_heads; }
};

// Every thread of a team calls `run` with the same operands and the same scratch memory, whose size
// `scratch_bytes` gives. A row's result does not depend on the other rows or on the size of the team.
struct MatMulKernel {
    Placement (*placement)(Format, int64_t length);
    size_t (*packed_bytes)(Format, const View & weights);
    void (*pack)(Format, const View & weights, uint8_t * to, int part, int n_parts);
    size_t (*scratch_bytes)(const MatMul &, int n_threads);
    void (*run)(const MatMul &, const Team &, void * scratch);
};

struct AttentionKernel {
    bool (*accepts)(const Attention &);
    size_t (*scratch_bytes)(const Attention &, int n_threads);
    void (*run)(const Attention &, const Team &, void * scratch);
};

template <class Op> struct Kernel {
    size_t (*scratch_bytes)(const Op &, int n_threads);
    void (*run)(const Op &, const Team &, void * scratch);
};

template <class Op> size_t no_scratch(const Op &, int) { return 0; }

struct Kernels {
    const char * isa;
    const MatMulKernel * matmul;
    const AttentionKernel * attention;
    const Kernel<Activation> * activation;
    const Kernel<DeltaNet> * delta_net;
    const Kernel<DeltaLayer> * delta_layer;
};

// Returns entry `index` of the kernel sets that this CPU can run, fastest first, or null past the last.
const Kernels * usable_kernels(int index);

}  // namespace paceline
