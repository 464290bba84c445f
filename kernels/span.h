// The inner loop of attention: a bundle of queries against one span of positions.
#pragma once

#include <algorithm>
#include <cmath>

#include "arena.h"
#include "formats/f16.h"
#include "formats/q4_0.h"
#include "formats/q8_0.h"
#include "kernels.h"

namespace paceline::ISA {

constexpr int SPAN = 256;  // positions under one softmax; spans are merged in order
constexpr int STEP = 16;   // positions decoded at a time
constexpr int MAX_QUERIES = 48;
constexpr uint16_t HIDDEN = 0xfc00;  // minus infinity as a half float

// Queries that read the same keys and values: consecutive ones of [rows][heads of a group].
struct Bundle {
    int64_t sequence, key_head, first;
    int size;
};

// A softmax-weighted sum of values, before division: weights are e^(score - top) and add up to mass.
struct Partial {
    float top, mass;
};

// One query's view of the span.
struct Query {
    const float * vector;
    const uint16_t * mask;
    int first, end;  // the positions outside these are all hidden
};

class SpanKernel {
public:
    SpanKernel(const Attention & op, Arena & arena)
        : op(op),
          key_vectors(op.keys.shape[0] / LANES),
          value_vectors(op.values.shape[0] / LANES),
          decoded(arena.take<Floats>(STEP * std::max(key_vectors, value_vectors))),
          scores(arena.take<float>(MAX_QUERIES * SPAN)) {}

    // Writes each query's partial and its `value_vectors` sums. A query that sees nothing gets no mass.
    void attend(const Bundle & of, int64_t span, Partial * partials, Floats * sums) {
        bundle = of;
        start = span * SPAN;
        const auto [first, end] = find_visible();
        for (int at = first; at < end; at += STEP) {
            decode(op.key_format, op.keys, at, 1, STEP);
            prefetch(op.keys, at + STEP, op.keys.shape[0], op.key_format);
            prefetch(op.values, at, op.values.shape[0], op.value_format);
            for (int q = 0; q < bundle.size; q++) score(queries[q], at, scores + q * SPAN);
        }
        for (int q = 0; q < bundle.size; q++) partials[q] = soften(queries[q], scores + q * SPAN);
        if (first < end) std::fill_n(sums, bundle.size * value_vectors, Floats{});
        for (int at = first; at < end; at += STEP) {
            decode(op.value_format, op.values, at, value_vectors, 1);
            weigh(at, sums);
        }
    }

private:
    const Attention & op;
    const int key_vectors, value_vectors;
    Floats * const decoded;
    float * const scores;
    Bundle bundle;
    int64_t start;
    Query queries[MAX_QUERIES];

    // Fills `queries`, and returns the steps that any of them can see.
    std::pair<int, int> find_visible() {
        const int group = op.queries.shape[2] / op.keys.shape[2];
        const int length = std::min<int64_t>(SPAN, op.mask.shape[0] - start);
        int64_t row = bundle.first / group;
        int first = length, end = 0;
        for (int q = 0, head = bundle.first % group; q < bundle.size; row++, head = 0) {
            Query seen = {nullptr, op.mask.row<uint16_t>(row, 0, bundle.sequence % op.mask.shape[3]) + start, 0, length};
            while (seen.end > 0 && seen.mask[seen.end - 1] == HIDDEN) seen.end--;
            while (seen.first < seen.end && seen.mask[seen.first] == HIDDEN) seen.first++;
            if (seen.end > 0) first = std::min(first, seen.first), end = std::max(end, seen.end);
            for (; head < group && q < bundle.size; head++, q++) {
                seen.vector = op.queries.row<float>(row, bundle.key_head * group + head, bundle.sequence);
                queries[q] = seen;
            }
        }
        return {first / STEP * STEP, end};
    }

    // Padding has no cell; the mask hides it, so any cell serves.
    const uint8_t * cache_row(const View & cache, int at) const {
        const int64_t cell = op.cells.data ? std::max(0, op.cells.row<int32_t>(bundle.sequence)[start + at]) : start + at;
        return cache.row<uint8_t>(cell, bundle.key_head, cache.shape[3] > 1 ? bundle.sequence : 0);
    }

    template <class Visit> static INLINE void with_format(Format format, Visit && visit) {
        if (format == Format::F16) visit(F16{});
        else if (format == Format::Q8_0) visit(Q8_0{});
        else visit(Q4_0{});
    }

    void decode(Format format, const View & cache, int at, int position_stride, int vector_stride) const {
        const int size = cache.shape[0];
        with_format(format, [&]<class F>(F) {
            for (int p = 0; p < STEP; p++) {
                const uint8_t * row = cache_row(cache, at + p);
                Floats * to = decoded + p * position_stride;
                for (int block = 0; block < size; block += BLOCK, row += F::BYTES) {
                    UNROLL for (int i = 0; i < BLOCK; i += LANES, to += vector_stride) *to = F::floats(row, i);
                }
            }
        });
    }

    void prefetch(const View & cache, int at, int size, Format format) const {
        if (start + at >= op.mask.shape[0]) return;
        with_format(format, [&]<class F>(F) {
            for (int p = 0; p < STEP; p++) {
                const uint8_t * row = cache_row(cache, at + p);
                for (int line = 0; line < size / BLOCK * F::BYTES; line += 64) __builtin_prefetch(row + line);
            }
        });
    }

    INLINE void score(const Query & query, int at, float * to) const {
        if (at >= query.end || at + STEP <= query.first) return;
        for (int part = 0; part < STEP; part += LANES) {
            Floats dots[LANES] = {};
            for (int v = 0; v < key_vectors; v++) {
                const Floats slice = load<Floats>(query.vector + v * LANES);
                UNROLL for (int p = 0; p < LANES; p++) dots[p] = fma(slice, decoded[v * STEP + part + p], dots[p]);
            }
            Floats scaled = sums_of(dots) * op.scale;
            if (op.soft_cap != 0) scaled = tanh(scaled / op.soft_cap) * op.soft_cap;
            const Floats mask = from_halves(query.mask + at + part);
            store(to + at + part, mask == -INFINITY ? mask : scaled + mask);
        }
    }

    // Turns scores into weights, in place.
    static Partial soften(const Query & query, float * scores) {
        if (query.first >= query.end) return {-INFINITY, 0};
        const int first = query.first / LANES * LANES;
        Floats largest = splat(-INFINITY), mass = {};
        for (int at = first; at < query.end; at += LANES) largest = max(largest, load<Floats>(scores + at));
        const float top = max_of(largest);
        for (int at = first; at < query.end; at += LANES) {
            const Floats weights = exp(load<Floats>(scores + at) - top);
            store(scores + at, weights);
            mass += weights;
        }
        return {top, sum_of(mass)};
    }

    // Adds the decoded values to every query's sums, as many vectors at a time as registers allow.
    void weigh(int at, Floats * sums) const {
        if (value_vectors % 8 == 0) weigh<8>(at, sums);
        else if (value_vectors % 12 == 0) weigh<12>(at, sums);
        else if (value_vectors % 6 == 0) weigh<6>(at, sums);
        else if (value_vectors % 4 == 0) weigh<4>(at, sums);
        else weigh<2>(at, sums);
    }

    template <int WIDTH> void weigh(int at, Floats * sums) const {
        for (int q = 0; q < bundle.size; q++, sums += value_vectors) {
            const int first = std::max(at, queries[q].first), end = std::min(at + STEP, queries[q].end);
            for (int v = 0; v < value_vectors && first < end; v += WIDTH) {
                Floats held[WIDTH];
                UNROLL for (int i = 0; i < WIDTH; i++) held[i] = sums[v + i];
                for (int p = first; p < end; p++) {
                    const Floats weight = splat(scores[q * SPAN + p]), * value = decoded + (p - at) * value_vectors + v;
                    UNROLL for (int i = 0; i < WIDTH; i++) held[i] = fma(weight, value[i], held[i]);
                }
                UNROLL for (int i = 0; i < WIDTH; i++) sums[v + i] = held[i];
            }
        }
    }
};

}  // namespace paceline::ISA
