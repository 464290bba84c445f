// This is ggml's op for the delta net's recurrence alone, which writes snapshots of the state.
#include <algorithm>

#include "delta_net/step.h"
#include "kernels.h"

namespace paceline::ISA {
namespace {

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
                  advance(from, to, size, token));
            from = to;
        }
    });
}

}  // namespace

extern const Kernel<DeltaNet> delta_net = {no_scratch, run};

}  // namespace paceline::ISA
