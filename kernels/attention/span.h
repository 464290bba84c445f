// These are the inner loops of attention. They run a bundle of queries against one span of positions.
//
// A masked position gets a weight of exactly 0, so a query's result does not depend on its bundle.
#pragma once

#include <algorithm>
#include <cmath>

#include "attention/pairs.h"
#include "attention/product.h"
#include "kernels.h"

namespace paceline::ISA {

constexpr int SPAN = Attention::SPAN;
constexpr int STEP = 64;    // This many positions are decoded at a time,
constexpr int WIDTH = 128;  // and this many of their dimensions.
constexpr int MAX_QUERIES = 192;
constexpr int MAX_RUN_BYTES = 2048;  // At most this much of a cache cell is read in one run.

// A bundle is a set of queries that are computed together. It covers `n_heads` neighbouring key heads, and
// for each of them `per_head` consecutive queries, ordered as [row][query head of the group]. Neighbouring
// key heads are adjacent in a cache cell, so taking them together reads the cache in long runs.
struct Bundle {
    int64_t sequence;
    int group, first_head, n_heads, first, per_head;

    int size() const { return n_heads * per_head; }
    int row(int q) const { return (first + q % per_head) / group; }
    int head(int q) const { return (first_head + q / per_head) * group + (first + q % per_head) % group; }
    bool operator==(const Bundle &) const = default;
};

// A partial describes a softmax-weighted sum of values that is not yet normalised. Its weights are
// e^(score - top), and they add up to `mass`.
struct Partial {
    float top, mass;
};

class SpanKernel {
public:
    SpanKernel(const Attention & op, Arena & arena)
        : op(op),
          key_size(op.keys.shape[0]),
          value_size(op.values.shape[0]),
          queries(arena.take<int32_t>(MAX_QUERIES * key_size / 2)),
          weights(arena.take<int32_t>(MAX_QUERIES * STEP / 2)),
          decoded(arena.take<Ints>(STEP * WIDTH / 2 / LANES)),
          key_steps(arena.take<Floats>(MAX_QUERIES * SPAN / LANES)),
          scores(arena.take<Floats>(MAX_QUERIES * SPAN / LANES)),
          lines(arena.take<const uint8_t *>(STEP * (MAX_RUN_BYTES / 64 + 1))),
          edge_masks(arena.take<uint16_t>(MAX_QUERIES * SPAN)) {}

    // Writes each query's partial and weighted sums. If the whole span is masked for a query, its
    // mass is 0 and its sums may be left unwritten.
    void attend(const Bundle & of, int64_t span, Partial * partials, Floats * sums) {
        if (of != bundle) take_bundle(of);
        take_span(span);
        const int64_t limit = std::min(round_up(op.n_positions(), STEP), (span + 1) * SPAN);
        int64_t first = span * SPAN, end = limit;
        while (first < end && !is_visible(first)) first += STEP;
        while (first + STEP < end && !is_visible(end - STEP)) end -= STEP;
        if (first == end) return void(std::fill_n(partials, bundle.size(), Partial{-INFINITY, 0}));

        if (first != expected) look_ahead(op.keys, first);
        for (int64_t at = first; at < end; at += STEP) {
            at + STEP < end ? look_ahead(op.keys, at + STEP) : look_ahead(op.values, first);
            score(at, (at - first) / LANES);
        }
        for (int head = 0, q = 0; head < bundle.n_heads; head++) {
            for (const int last = q + bundle.per_head; q < last; q++)
                partials[q] = soften(mask_at(q, first), end - first, key_steps + head * SPAN / LANES,
                                     scores + q * SPAN / LANES);
        }
        for (int64_t at = first; at < end; at += STEP) {
            if (at + STEP < end) look_ahead(op.values, at + STEP);
            else if (limit + STEP <= op.mask.shape[0] && is_visible(limit))
                look_ahead(op.keys, expected = limit);
            weigh(at, (at - first) / LANES, sums);
        }
    }

private:
    const Attention & op;
    const int key_size, value_size;
    int32_t *const queries, *const weights;
    Ints * const decoded;
    Floats *const key_steps, *const scores;
    float query_steps[MAX_QUERIES], weight_steps[MAX_QUERIES];
    const uint8_t ** const lines;
    uint16_t * const edge_masks;
    const uint16_t * mask_rows[MAX_QUERIES];
    const uint16_t * masks[MAX_QUERIES];  // Each starts at `origin`, the span's first position.
    int64_t origin = 0;
    Bundle bundle = {};
    Lookahead lookahead;
    int64_t expected = -1;  // The keys from this position on are already being prefetched.

    void take_bundle(const Bundle & of) {
        bundle = of, expected = -1;
        for (int q = 0; q < bundle.size(); q++) {
            if (op.mask.data)
                mask_rows[q] = op.mask.row<uint16_t>(bundle.row(q), 0, bundle.sequence % op.mask.shape[3]);
            const float * query = op.queries.row<float>(bundle.row(q), bundle.head(q), bundle.sequence);
            query_steps[q] =
                op.scale * round_row(query, key_size, SCORING_LENGTH, queries + q * key_size / 2);
        }
    }

    // If there is no mask, or it ends within a step of this span, one is made that hides all past the end.
    void take_span(int64_t span) {
        origin = span * SPAN;
        const int64_t n_real = std::min<int64_t>(SPAN, op.n_positions() - origin);
        for (int q = 0; q < bundle.size(); q++) {
            if (op.mask.data && n_real % STEP == 0) {
                masks[q] = mask_rows[q] + origin;
            } else if (op.mask.data || q == 0) {
                uint16_t * made = edge_masks + q * SPAN;
                op.mask.data ? std::copy_n(mask_rows[q] + origin, n_real, made)
                             : std::fill_n(made, n_real, 0);
                std::fill(made + n_real, made + SPAN, Attention::HIDDEN);
                masks[q] = made;
            } else {
                masks[q] = masks[0];
            }
        }
    }

    const uint16_t * mask_at(int q, int64_t position) const { return masks[q] + (position - origin); }

    // Returns whether any query of the bundle sees any of the STEP positions that start at `at`.
    bool is_visible(int64_t at) const {
        for (int q = bundle.per_head - 1; q >= 0; q--) {
            Floats best = splat(-INFINITY);
            UNROLL
            for (int i = 0; i < STEP; i += LANES) best = max(best, from_halves(mask_at(q, at + i)));
            if (max_of(best) > -INFINITY) return true;
        }
        return false;
    }

    // Returns the address of the bundle's first key head in the cell of each of the STEP positions from `at`.
    // A padding position has no cell. It is masked, so any cell will do, and it gets cell 0.
    std::array<const uint8_t *, STEP> cells_at(const View & cache, int64_t at) const {
        const uint8_t * base =
            cache.row<uint8_t>(0, bundle.first_head, cache.shape[3] > 1 ? bundle.sequence : 0);
        const int32_t * list = op.cells.data ? op.cells.row<int32_t>(bundle.sequence) + at : nullptr;
        std::array<const uint8_t *, STEP> cells;
        const int n_real = std::min<int64_t>(STEP, op.n_positions() - at);
        for (int p = 0; p < n_real; p++)
            cells[p] = base + (list ? std::max(0, list[p]) : at + p) * cache.stride[1];
        std::fill(cells.begin() + n_real, cells.end(), base);
        return cells;
    }

    // Prefetches any lines that are still queued, then queues those of the STEP positions from `at`.
    void look_ahead(const View & cache, int64_t at) {
        while (lookahead.next != lookahead.end) lookahead.fetch();
        const size_t run =
            std::min<size_t>({MAX_RUN_BYTES, bundle.n_heads * cache.stride[2], cache.stride[1]});
        const uint8_t ** line = lines;
        for (const uint8_t * cell : cells_at(cache, at)) {
            for (const uint8_t * byte = cell - uintptr_t(cell) % 64; byte < cell + run; byte += 64)
                *line++ = byte;
        }
        lookahead = {lines, line};
    }

    // This holds the rounding of one head's rows at STEP positions.
    struct Roundings {
        Floats steps[STEP / LANES];
        float inverses[STEP];
    };

    template <class F>
    Roundings measure(const uint8_t * const * cells, size_t offset, int size, float new_length) {
        Lookahead ahead = lookahead;
        Roundings found;
        for (int p = 0; p < STEP; p += LANES) {
            Floats squares[LANES];
            for (int lane = 0; lane < LANES; lane++) {
                squares[lane] = squares_of<F>(cells[p + lane] + offset, size);
                for (int i = 0; i < size; i += WIDTH) ahead.fetch();
            }
            const Rounding rounding(sqrt(sums_of(squares)), new_length);
            found.steps[p / LANES] = rounding.step;
            store(found.inverses + p, rounding.inverse);
        }
        lookahead = ahead;
        return found;
    }

    void score(int64_t at, int column) {
        const auto cells = cells_at(op.keys, at);
        rows::with_cache_format(op.key_format, [&]<class F>(F) {
            for (int head = 0, q = 0; head < bundle.n_heads; head++, q += bundle.per_head) {
                const size_t offset = head * op.keys.stride[2];
                const Roundings keys = measure<F>(cells.data(), offset, key_size, SCORING_LENGTH);
                std::copy_n(keys.steps, STEP / LANES, key_steps + head * SPAN / LANES + column);
                for (int from = 0; from < key_size; from += WIDTH) {
                    const int count = std::min(WIDTH, key_size - from);
                    decode_keys<F>(cells.data(), offset + from / BLOCK * F::BYTES, count, keys.inverses);
                    add_product({.left = queries + (q * key_size + from) / 2,
                                 .left_stride = key_size / 2,
                                 .steps = query_steps + q,
                                 .right = decoded,
                                 .right_stride = STEP / LANES,
                                 .out = scores + q * SPAN / LANES + column,
                                 .out_stride = SPAN / LANES,
                                 .depth = count / 2,
                                 .is_first = from == 0},
                                bundle.per_head, STEP / LANES, lookahead);
                }
            }
        });
    }

    void weigh(int64_t at, int column, Floats * sums) {
        const auto cells = cells_at(op.values, at);
        rows::with_cache_format(op.value_format, [&]<class F>(F) {
            for (int head = 0, q = 0; head < bundle.n_heads; head++, q += bundle.per_head) {
                const size_t offset = head * op.values.stride[2];
                const Roundings values = measure<F>(cells.data(), offset, value_size, WEIGHING_LENGTH);
                round_weights(scores + q * SPAN / LANES + column, values.steps);
                for (int from = 0; from < value_size; from += WIDTH) {
                    const int count = std::min(WIDTH, value_size - from);
                    decode_values<F>(cells.data(), offset + from / BLOCK * F::BYTES, count, values.inverses);
                    add_product({.left = weights,
                                 .left_stride = STEP / 2,
                                 .steps = weight_steps,
                                 .right = decoded,
                                 .right_stride = WIDTH / LANES,
                                 .out = sums + (q * value_size + from) / LANES,
                                 .out_stride = value_size / LANES,
                                 .depth = STEP / 2,
                                 .is_first = column == 0},
                                bundle.per_head, count / LANES, lookahead);
                }
            }
        });
    }

    // Rounds one head's weights, with the values' steps in them. A hidden cell's step may be NaN, from an overflow
    // in an earlier request, so a weight of 0 stays 0. So do those whose squares would be slow denormals.
    void round_weights(const Floats * softened, const Floats * value_steps) {
        for (int q = 0; q < bundle.per_head; q++, softened += SPAN / LANES) {
            float scaled[STEP];
            UNROLL
            for (int v = 0; v < STEP / LANES; v++)
                store(scaled + v * LANES, softened[v] < 1e-10f ? Floats{} : softened[v] * value_steps[v]);
            weight_steps[q] = round_row(scaled, STEP, WEIGHING_LENGTH, weights + q * STEP / 2);
        }
    }

    // Keys are transposed, so that lanes are positions and nothing is summed across them.
    template <class F>
    void decode_keys(const uint8_t * const * cells, size_t offset, int count, const float * inverses) {
        Lookahead ahead = lookahead;
        Ints * const to = decoded;
        for (int p = 0; p < STEP; p += LANES) {
            for (int i = 0; i < count; i += 2 * LANES) {
                Floats square[LANES];
                UNROLL
                for (int lane = 0; lane < LANES; lane++) {
                    const uint8_t * block = cells[p + lane] + offset + i / BLOCK * F::BYTES;
                    square[lane] =
                        Floats(rounded_pairs(F::floats(block, i % BLOCK), inverses[p + lane],
                                             F::floats(block, i % BLOCK + LANES), inverses[p + lane]));
                }
                transpose(square);
                UNROLL
                for (int lane = 0; lane < LANES; lane++)
                    to[((i / 2 + lane) * STEP + p) / LANES] = arrange_pairs(Ints(square[lane]));
                UNROLL
                for (int line = 0; line < 2 * LANES * LANES / STEP; line++) ahead.fetch();
            }
        }
        lookahead = ahead;
    }

    // Position p is paired with position p + LANES, as their weights are.
    template <class F>
    void decode_values(const uint8_t * const * cells, size_t offset, int count, const float * inverses) {
        Lookahead ahead = lookahead;
        for (int pair = 0; pair < STEP / 2; pair++) {
            const int p = pair / LANES * LANES + pair;
            const uint8_t *low = cells[p] + offset, *high = cells[p + LANES] + offset;
            const float low_inverse = inverses[p], high_inverse = inverses[p + LANES];
            Ints * to = decoded + pair * WIDTH / LANES;
            for (int block = 0; block < count / BLOCK; block++, low += F::BYTES, high += F::BYTES) {
                ahead.fetch();
                UNROLL
                for (int i = 0; i < BLOCK; i += LANES)
                    *to++ = arrange_pairs(
                        rounded_pairs(F::floats(low, i), low_inverse, F::floats(high, i), high_inverse));
            }
        }
        lookahead = ahead;
    }

    // Turns a query's scores into weights, in place.
    Partial soften(const uint16_t * mask, int count, const Floats * steps, Floats * row) const {
        Floats largest = splat(-INFINITY), mass = {};
        for (int v = 0; v < count / LANES; v++) {
            const Floats added = from_halves(mask + v * LANES);
            const Floats score = row[v] * steps[v];
            const Floats capped = op.soft_cap == 0 ? score : tanh(score / op.soft_cap) * op.soft_cap;
            row[v] = added == -INFINITY ? added : capped + added;
            largest = max(largest, row[v]);
        }
        const float top = max_of(largest), shift = top == -INFINITY ? 0 : top;
        for (int v = 0; v < count / LANES; v++) mass += row[v] = exp(row[v] - shift);
        return {top, sum_of(mass)};
    }
};

}  // namespace paceline::ISA
