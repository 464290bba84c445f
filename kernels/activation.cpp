// These are vectorised activations that ggml computes one value at a time: the sigmoid that gates Qwen's
// attention, and the GELU of encoders and projectors.
#include <algorithm>

#include "kernels.h"
#include "vector.h"

namespace paceline::ISA {
namespace {

// This is GELU's usual approximation by tanh, since (1 + tanh(y)) / 2 is the sigmoid of 2y.
INLINE Floats gelu(Floats x) {
    constexpr float LINEAR = 1.59576912f /* 2 sqrt(2 / pi) */, CUBIC = 0.044715f * LINEAR;
    const Floats share = logistic(x * fma(x * x, splat(CUBIC), splat(LINEAR)));
    return share == 0.f ? Floats{} : x * share;
}

template <Floats function(Floats)> void apply(const Activation & op, const Team & team) {
    // Each thread takes adjacent rows, as ggml's ops before and after do, so they stay in its cache.
    const int64_t n_rows = op.input.n_rows(), end = n_rows * (team.rank + 1) / team.size;
    for (int64_t row = n_rows * team.rank / team.size; row < end; row++) {
        const float * from = op.input.nth_row<float>(row);
        float * to = op.output.nth_row<float>(row);
        int64_t n_left = op.input.shape[0];
        for (; n_left >= LANES; n_left -= LANES, from += LANES, to += LANES)
            store(to, function(load<Floats>(from)));
        float tail[LANES] = {};
        std::copy_n(from, n_left, tail);
        store(tail, function(load<Floats>(tail)));
        std::copy_n(tail, n_left, to);
    }
}

void run(const Activation & op, const Team & team, void *) {
    if (op.function == Activation::GELU) apply<gelu>(op, team);
    else apply<logistic>(op, team);
}

}  // namespace

extern const Kernel<Activation> activation = {no_scratch, run};

}  // namespace paceline::ISA
