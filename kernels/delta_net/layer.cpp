// This is a delta-net layer from its convolution to its recurrence. It works on the cache in place, and
// needs no snapshots: a drafted token leaves its inputs behind, and the next pass replays it if it was accepted.
#include <algorithm>

#include "arena.h"
#include "delta_net/step.h"
#include "kernels.h"

namespace paceline::ISA {
namespace {

constexpr int N_TAPS = DeltaLayer::N_TAPS, N_PAST = N_TAPS - 1, MAX_SIZE = DeltaLayer::MAX_SIZE;

struct Gates {
    float decay, rate;
};

// One sequence's tokens: the pending ones, and then the pass's. A block is one head's queries, keys or values.
class Sequence {
public:
    Sequence(const DeltaLayer & op, int64_t index, void * scratch)
        : op(op),
          index(index),
          n_pending(op.pending[index].count),
          n_tokens(n_pending + op.inputs.shape[1]),
          n_kept(n_tokens - op.n_drafted),
          mixed(Arena(scratch).take<float>(0) + index * scratch_floats(op)) {}

    static int64_t most_tokens(const DeltaLayer & op) { return op.max_pending + op.inputs.shape[1]; }
    static int64_t scratch_floats(const DeltaLayer & op) {
        return round_up(most_tokens(op) * op.pending_floats(), LANES);
    }

    // Writes a block's convolved tokens to the scratch memory, and moves its window past the kept ones.
    void convolve(int64_t block) const {
        const int64_t size = op.size, first = block * size;
        float * window = op.windows.row<float>(index) + first * N_PAST;
        float past[N_PAST][MAX_SIZE], taps[N_TAPS][MAX_SIZE];
        for (int64_t c = 0; c < size; c++) {
            for (int i = 0; i < N_PAST; i++) past[i][c] = window[c * N_PAST + i];
            for (int i = 0; i < N_TAPS; i++) taps[i][c] = op.taps[(first + c) * N_TAPS + i];
        }
        const auto input = [&](int64_t t) -> const float * {
            if (t < 0) return past[N_PAST + t];
            return (t < n_pending ? pending_row(t) : op.inputs.row<float>(t - n_pending, index)) + first;
        };
        for (int64_t t = 0; t < n_tokens; t++) {
            const float * ahead = input(std::min(t + N_TAPS, n_tokens - 1));
            float * to = mixed_row(block, t);
            Floats squares = {};
            for (int64_t c = 0; c < size; c += LANES) {
                __builtin_prefetch(ahead + c);
                Floats sum = {};
                UNROLL
                for (int i = 0; i < N_TAPS; i++)
                    sum = fma(load<Floats>(input(t - N_PAST + i) + c), load<Floats>(taps[i] + c), sum);
                sum *= logistic(sum);
                store(to + c, sum);
                squares = fma(sum, sum, squares);
            }
            if (block >= 2 * op.n_key_heads) continue;
            const float inverse_length = 1 / std::sqrt(sum_of(squares) + op.epsilon);
            for (int64_t c = 0; c < size; c += LANES) store(to + c, load<Floats>(to + c) * inverse_length);
        }
        for (int i = 0; i < N_PAST; i++) {
            const float * from = input(n_kept - N_PAST + i);
            for (int64_t c = 0; c < size; c++) window[c * N_PAST + i] = from[c];
        }
        for (int64_t t = n_kept; t < n_tokens; t++)
            std::copy_n(input(t), size, pending_row(t - n_kept) + first);
    }

    // Writes a head's gates to the scratch memory, and keeps those of the drafted tokens.
    void gather_gates(int64_t head) const {
        const auto kept = [&](int64_t t) { return pending_row(t) + op.n_channels() + 2 * head; };
        for (int64_t t = 0; t < n_tokens; t++) {
            const auto given = [&](const View & view) {
                return *view.row<float>(head, t - n_pending, index);
            };
            store(gates(head, t), t < n_pending ? load<Gates>(kept(t))
                                                : Gates{std::exp(given(op.log_decays)), given(op.rates)});
            if (t >= n_kept) store(kept(t - n_kept), load<Gates>(gates(head, t)));
        }
    }

    // Takes LANES rows of a head's state through every token. Drafted tokens change only a copy.
    void recur(int64_t head, int64_t row) const {
        const int64_t size = op.size, key_head = head % op.n_key_heads;
        float * const state = op.states.row<float>(index) + (head * size + row) * size;
        for (int64_t i = 0; i < LANES * size; i += 64 / sizeof(float))
            __builtin_prefetch(state + LANES * size + i, 1, 2);
        alignas(64) float copy[LANES * MAX_SIZE];
        for (int64_t t = 0; t < n_tokens; t++) {
            const auto [decay, rate] = load<Gates>(gates(head, t));
            const Token token = {mixed_row(key_head, t), mixed_row(op.n_key_heads + key_head, t),
                                 load<Floats>(mixed_row(2 * op.n_key_heads + head, t) + row), decay, rate};
            if (t < n_pending) {
                advance(state, state, size, token);
            } else {
                store(op.output.row<float>(head, t - n_pending, index) + row,
                      advance(t <= n_kept ? state : copy, t < n_kept ? state : copy, size, token));
            }
        }
    }

private:
    const DeltaLayer & op;
    const int64_t index, n_pending, n_tokens, n_kept;
    float * const mixed;

    float * pending_row(int64_t t) const { return op.pending[index].rows + t * op.pending_floats(); }
    float * mixed_row(int64_t block, int64_t t) const { return mixed + (block * n_tokens + t) * op.size; }
    float * gates(int64_t head, int64_t t) const {
        return mixed + op.n_channels() * n_tokens + 2 * (head * n_tokens + t);
    }
};

size_t scratch_bytes(const DeltaLayer & op, int) {
    Arena arena;
    arena.take<float>(op.inputs.shape[2] * Sequence::scratch_floats(op));
    return arena.bytes();
}

void run(const DeltaLayer & op, const Team & team, void * scratch) {
    const int64_t n_sequences = op.inputs.shape[2], n_blocks = op.n_channels() / op.size;
    team.share(n_sequences * n_blocks, [&](int64_t task) {
        const Sequence sequence(op, task / n_blocks, scratch);
        sequence.convolve(task % n_blocks);
        if (task % n_blocks < op.n_heads) sequence.gather_gates(task % n_blocks);
    });
    team.wait_for_all();
    const int64_t n_rows = op.n_heads * op.size;
    team.share(n_sequences * n_rows / LANES, [&](int64_t task) {
        const int64_t row = task * LANES % n_rows;
        Sequence(op, task * LANES / n_rows, scratch).recur(row / op.size, row % op.size);
    });
}

}  // namespace

extern const Kernel<DeltaLayer> delta_layer = {scratch_bytes, run};

}  // namespace paceline::ISA
