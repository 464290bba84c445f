// This editor has a head compute the logits of only some bands of tokens, and give the rest minus infinity.
//
// Where the leading bands are many, a sketch of them estimates their logits first. Only those that hold the
// best estimates are then computed, so every logit that comes out is exact.
#pragma once

#include <limits>
#include <numeric>
#include <string_view>

#include "ggml/editor.h"
#include "ggml/sketching.h"

namespace paceline {

constexpr int64_t BAND = MatMul::BAND;
constexpr int64_t N_RESCORED = 48;  // bands, for each row

inline float greatest_in_band(const float * values) {
    constexpr int TOGETHER = 8;
    float greatest[TOGETHER];
    std::copy_n(values, TOGETHER, greatest);
    for (int first = TOGETHER; first < BAND; first += TOGETHER) {
        for (int i = 0; i < TOGETHER; i++) greatest[i] = std::max(greatest[i], values[first + i]);
    }
    return *std::max_element(greatest, greatest + TOGETHER);
}

class Shortlist : public Editor {
public:
    bool is_on = true;
    const Tensor * weights = nullptr;  // The output matrix, once a graph has shown that we can multiply it.

    Shortlist(const llama_context * context, std::vector<int32_t> bands)
        : Editor(context), bands(std::move(bands)) {}

    void close() override { Editor::close(), sketch.reset(); }

    void edit(llm_graph_result & graph, bool) override {
        for (Tensor * op : nodes_of(graph)) {
            if (op->op != GGML_OP_MUL_MAT || op->name != std::string_view("result_output") ||
                !as_flat_product(op))
                continue;
            weights = op->src[0];
            claim(op);
        }
    }

    // `rows` is the output matrix in GGUF's layout. If it is null, the sketch is only counted.
    void sketch_leading_bands(const void * rows) {
        int64_t n_leading = 0;
        while (n_leading < std::min<int64_t>(bands.size(), weights->ne[1] / BAND) &&
               bands[n_leading] == n_leading)
            n_leading++;
        if (n_leading < 4 * N_RESCORED || weights->ne[0] % sketching::UNIT || weights->type == GGML_TYPE_F32)
            return;
        sketched = View::matrix(rows, weights->ne[0], n_leading * BAND, weights->nb[1]);
        if (rows && (sketch = sketching::sketch_of(weights->type, sketched))) n_sketched = n_leading;
    }

    size_t n_bytes() const {
        return sketched.shape[0] * sketched.shape[1] / sketching::UNIT * sizeof(SketchUnit);
    }

    size_t scratch_bytes(const Tensor * op, int n_threads) override {
        const MatMul product = *as_flat_product(op);
        size_t size = kernels->matmul->scratch_bytes(product, n_threads);
        if (sketch) {
            estimates.resize(std::max<size_t>(estimates.size(), product.output.n_rows() * n_sketched * BAND));
            size = std::max(size, kernels->matmul->scratch_bytes(estimate_of(product), n_threads));
        }
        return size;
    }

    void run(Tensor * op, const Team & team, void * scratch) override {
        MatMul product = *as_flat_product(op);
        if (is_on) {
            const int64_t count = product.output.shape[0] * product.output.n_rows();
            float * const logits = product.output.row<float>(0);
            std::fill(logits + count * team.rank / team.size, logits + count * (team.rank + 1) / team.size,
                      -std::numeric_limits<float>::infinity());
            if (sketch) kernels->matmul->run(estimate_of(product), team, scratch);
            team.wait_for_all();
            if (team.rank == 0) choose_bands(product.output.n_rows());
            team.wait_for_all();
            product.bands = chosen;
        }
        kernels->matmul->run(product, team, scratch);
    }

private:
    const std::vector<int32_t> bands;  // in order
    int64_t n_sketched = 0;            // The sketch covers this many of them.
    View sketched;
    PackedCopy sketch{nullptr, std::free};
    std::vector<float> estimates;
    std::vector<int32_t> chosen;

    MatMul estimate_of(const MatMul & product) {
        const int64_t n_columns = sketched.shape[1];
        return {Format::SKETCH,
                View::matrix(sketch.get(), sketched.shape[0], n_columns, 0),
                product.input,
                View::matrix(estimates.data(), n_columns, product.output.n_rows(), n_columns * sizeof(float)),
                {},
                true};
    }

    void choose_bands(int64_t n_rows) {
        chosen.assign(bands.begin() + n_sketched, bands.end());
        std::vector<std::pair<float, int32_t>> ranked(n_sketched);
        for (int64_t row = 0; row < n_rows && n_sketched; row++) {
            for (int32_t band = 0; band < n_sketched; band++) {
                const float greatest = greatest_in_band(&estimates[(row * n_sketched + band) * BAND]);
                ranked[band] = {std::isnan(greatest) ? 0 : -greatest, band};
            }
            std::nth_element(ranked.begin(), ranked.begin() + N_RESCORED, ranked.end());
            for (int64_t i = 0; i < N_RESCORED; i++) chosen.push_back(ranked[i].second);
        }
        std::sort(chosen.begin(), chosen.end());
        chosen.erase(std::unique(chosen.begin(), chosen.end()), chosen.end());
    }
};

}  // namespace paceline
