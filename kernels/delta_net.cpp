// This is the recurrence of Qwen's linear attention. A state's rows do not depend on each other, so a
// few of them go through every token of the pass while they are in the L1 cache.
#include <algorithm>
#include <cmath>

#include "kernels.h"
#include "vector.h"

namespace paceline::ISA {
namespace {

// Returns a vector whose lane r is the sum of the lanes of `vectors[r]`. It overwrites `vectors`.
INLINE Floats sums_of(Floats (&vectors)[LANES]) {
    transpose(vectors);
    UNROLL
    for (int half = LANES / 2; half; half /= 2) {
        UNROLL
        for (int i = 0; i < half; i++) vectors[i] += vectors[i + half];
    }
    return vectors[0];
}

struct Token {
    const float *query, *key;
    Floats values;
    float decay, rate;
};

// Updates LANES rows of a state with one token, and returns their unscaled outputs. `to` may equal `from`.
INLINE Floats advance(const float * from, float * to, int size, const Token & token) {
    constexpr int TOGETHER = 4;  // This many rows run their chains of additions side by side.
    Floats by_key[LANES], by_query[LANES], overlap = {};
    for (int first = 0; first < LANES; first += TOGETHER) {
        Floats keyed[TOGETHER] = {}, queried[TOGETHER] = {};
        for (int i = 0; i < size; i += LANES) {
            UNROLL
            for (int r = 0; r < TOGETHER; r++) {
                const Floats old = load<Floats>(from + (first + r) * size + i);
                keyed[r] = fma(old, load<Floats>(token.key + i), keyed[r]);
                queried[r] = fma(old, load<Floats>(token.query + i), queried[r]);
            }
        }
        UNROLL
        for (int r = 0; r < TOGETHER; r++) by_key[first + r] = keyed[r], by_query[first + r] = queried[r];
    }
    for (int i = 0; i < size; i += LANES)
        overlap = fma(load<Floats>(token.key + i), load<Floats>(token.query + i), overlap);

    const Floats changes = (token.values - sums_of(by_key) * token.decay) * token.rate;
    for (int r = 0; r < LANES; r++, from += size, to += size) {
        for (int i = 0; i < size; i += LANES)
            store(to + i,
                  fma(load<Floats>(token.key + i), splat(changes[r]), load<Floats>(from + i) * token.decay));
    }
    return fma(changes, splat(sum_of(overlap)), sums_of(by_query) * token.decay);
}

void run(const DeltaNet & op, const Team & team, void *) {
    const int64_t size = op.values.shape[0], n_heads = op.values.shape[1], n_tokens = op.values.shape[2],
                  n_sequences = op.values.shape[3];
    const int64_t state_size = size * size * n_heads * n_sequences,
                  n_outputs = size * n_heads * n_tokens * n_sequences;
    const int64_t n_snapshots = (op.output.n_rows() * op.output.shape[0] - n_outputs) / state_size;
    float *const outputs = op.output.row<float>(0), *const snapshots = outputs + n_outputs;
    team.share(state_size / size / LANES, [&](int64_t task) {
        const int64_t row = task * LANES % size, head = task * LANES / size % n_heads,
                      sequence = task * LANES / size / n_heads;
        const float * from = op.states.row<float>(row, head, sequence);
        for (int64_t t = 0; t < n_tokens; t++) {
            const auto of_head = [&](const View & view) {
                return view.row<float>(head % view.shape[1], t, sequence);
            };
            const Token token = {of_head(op.queries), of_head(op.keys),
                                 load<Floats>(of_head(op.values) + row), std::exp(*of_head(op.log_decays)),
                                 *of_head(op.rates)};
            float * to =
                snapshots + std::min(n_tokens - 1 - t, n_snapshots - 1) * state_size + task * LANES * size;
            store(outputs + ((sequence * n_tokens + t) * n_heads + head) * size + row,
                  advance(from, to, size, token) / std::sqrt(float(size)));
            from = to;
        }
    });
}

}  // namespace

extern const Kernel<DeltaNet> delta_net = {no_scratch, run};

}  // namespace paceline::ISA
