// Flat attention reads keys and values once for all rows and all query heads of a group.
#include "attention/inputs.h"

namespace paceline::ISA {
namespace {

constexpr size_t MAX_SPLIT_BYTES = 256 << 20;

// Results hold a Partial and a weighted sum of values for each of several queries.
struct Results {
    Partial * partials;
    Floats * sums;
};

// Divides `count` evenly into the fewest parts of at most `most`, and returns their size, rounded up.
int64_t even_part(int64_t count, int64_t most) {
    return ceil_div(count, ceil_div(count, std::max<int64_t>(1, most)));
}

// A layout divides the work into tasks, normally one for each bundle. If there are too few bundles to
// keep the threads busy, the work is split: each span of a bundle becomes a task, and the results are
// merged after a barrier, in the order that a single thread would have used.
struct Layout {
    int64_t group, n_queries, per_head, n_parts, n_heads, n_runs, n_bundles, n_spans, n_vectors;
    bool split;

    Layout(const Attention & op, int n_threads) {
        const int64_t n_key_heads = op.keys.shape[2], n_sequences = op.queries.shape[3];
        group = op.queries.shape[2] / n_key_heads;
        n_queries = group * op.queries.shape[1];  // This counts the queries of one key head.
        per_head = even_part(n_queries, MAX_QUERIES);
        n_parts = ceil_div(n_queries, per_head);
        n_spans = ceil_div(op.n_positions(), SPAN);
        const int64_t runs_wanted = ceil_div(2 * n_threads, n_parts * n_spans * n_sequences);
        n_heads = even_part(n_key_heads, std::min<int64_t>({MAX_QUERIES / per_head,
                                                            int64_t(MAX_RUN_BYTES / op.keys.stride[2]),
                                                            ceil_div(n_key_heads, runs_wanted)}));
        n_runs = ceil_div(n_key_heads, n_heads);
        n_bundles = n_parts * n_runs * n_sequences;
        n_vectors = op.values.shape[0] / LANES;
        const size_t split_bytes = n_bundles * n_spans * n_heads * per_head * n_vectors * sizeof(Floats);
        split = !op.has_no_cache && n_threads > 1 && n_spans > 1 && n_bundles < 4 * n_threads &&
                split_bytes <= MAX_SPLIT_BYTES;
    }

    Bundle bundle(const Attention & op, int64_t index) const {
        const int64_t first = index % n_parts * per_head, first_head = index / n_parts % n_runs * n_heads;
        const int heads = std::min(n_heads, op.keys.shape[2] - first_head),
                  count = std::min(per_head, n_queries - first);
        return {index / n_parts / n_runs, int(group), int(first_head), heads, int(first), count};
    }

    Results take(Arena & arena, int64_t count) const {
        return {arena.take<Partial>(count), arena.take<Floats>(count * n_vectors)};
    }

    Results set(const Results & sets, int64_t index) const {
        return {sets.partials + index * n_heads * per_head,
                sets.sums + index * n_heads * per_head * n_vectors};
    }
};

// A worker runs one thread's tasks and holds its scratch arrays.
class Worker {
public:
    Worker(const Attention & op, const Layout & layout, Arena & arena)
        : op(op),
          layout(layout),
          kernel(op, arena),
          latest(layout.take(arena, MAX_QUERIES)),
          merged(layout.take(arena, MAX_QUERIES)) {}

    void attend_span(int64_t task, const Results & all) {
        const Results to = layout.set(all, task);
        kernel.attend(layout.bundle(op, task / layout.n_spans), task % layout.n_spans, to.partials, to.sums);
    }

    // Merges a bundle's spans and writes one of `n_slices` slices of its output. If the work was
    // split, the spans' results are already in `all`. Otherwise they are computed here.
    void finish_bundle(int64_t index, int slice, int n_slices, const Results & all) {
        const Bundle bundle = layout.bundle(op, index);
        const int first = bundle.size() * slice / n_slices, end = bundle.size() * (slice + 1) / n_slices;
        for (int q = first; q < end; q++) {
            merged.partials[q] = op.sinks ? Partial{op.sinks[bundle.head(q)], 1} : Partial{-INFINITY, 0};
            std::fill_n(merged.sums + q * layout.n_vectors, layout.n_vectors, Floats{});
        }
        for (int64_t span = 0; span < layout.n_spans; span++) {
            if (!layout.split) kernel.attend(bundle, span, latest.partials, latest.sums);
            const Results next = layout.split ? layout.set(all, index * layout.n_spans + span) : latest;
            for (int q = first; q < end; q++) merge(q, next);
        }
        for (int q = first; q < end; q++) {
            float * output = op.output.row<float>(bundle.head(q), bundle.row(q), bundle.sequence);
            const float inverse = merged.partials[q].mass == 0 ? 0 : 1 / merged.partials[q].mass;
            for (int v = 0; v < layout.n_vectors; v++)
                store(output + v * LANES, merged.sums[q * layout.n_vectors + v] * inverse);
        }
    }

private:
    const Attention & op;
    const Layout & layout;
    SpanKernel kernel;
    const Results latest, merged;

    void merge(int q, const Results & next) {
        const Partial added = next.partials[q];
        if (added.mass == 0) return;
        Partial & total = merged.partials[q];
        const Floats smaller = exp(splat(-std::abs(total.top - added.top)));
        const Floats old_share = total.top < added.top ? smaller : splat(1.f),
                     new_share = total.top < added.top ? splat(1.f) : smaller;
        total = {std::max(total.top, added.top), total.mass * old_share[0] + added.mass * new_share[0]};
        for (int64_t v = q * layout.n_vectors; v < (q + 1) * layout.n_vectors; v++) {
            merged.sums[v] = fma(next.sums[v], new_share, merged.sums[v] * old_share);
        }
    }
};

bool accepts(const Attention & op) {
    const auto readable = [](Format format, const View & cache) {
        return rows::with_cache_format(format, [](auto) {}) && cache.shape[0] % BLOCK == 0;
    };
    return readable(op.key_format, op.keys) && readable(op.value_format, op.values) &&
           op.mask.shape[2] <= 1 && op.keys.shape[2] == op.values.shape[2] &&
           op.keys.shape[3] == op.values.shape[3] &&
           (op.keys.shape[3] == 1 || op.keys.shape[3] == op.queries.shape[3]) && op.queries.n_rows() > 0 &&
           op.n_positions() > 0;
}

Results take_split(const Layout & layout, Arena & arena) {
    return layout.take(
        arena, layout.split ? layout.n_bundles * layout.n_spans * layout.n_heads * layout.per_head : 0);
}

size_t worker_bytes(const Attention & op, const Layout & layout) {
    Arena arena;
    Worker(op, layout, arena);
    return arena.bytes();
}

size_t scratch_bytes(const Attention & op, int n_threads) {
    const Layout layout(op, n_threads);
    Arena arena;
    take_split(layout, arena);
    arena.take<char>(n_threads * worker_bytes(op, layout));
    return arena.bytes();
}

void run_whole(const Attention & op, const Team & team, void * scratch) {
    const Layout layout(op, team.planned_size);
    Arena arena(scratch);
    const Results all = take_split(layout, arena);
    arena.take<char>(team.rank * worker_bytes(op, layout));
    Worker worker(op, layout, arena);
    if (layout.split) {
        team.share(layout.n_bundles * layout.n_spans, [&](int64_t task) { worker.attend_span(task, all); });
        team.wait_for_all();
    }
    const int n_slices = layout.split ? ceil_div(team.size, layout.n_bundles) : 1;
    team.share(layout.n_bundles * n_slices,
               [&](int64_t task) { worker.finish_bundle(task / n_slices, task % n_slices, n_slices, all); });
}

// Inputs that lie end to end are run one by one, so that no result depends on where its input lies.
void run(const Attention & op, const Team & team, void * scratch) {
    if (!(op.has_no_cache && op.mask.data && op.queries.shape[3] == 1)) return run_whole(op, team, scratch);
    for (int64_t first = 0; first < op.queries.shape[1];) {
        if (first) team.wait_for_all();
        const Attention input = input_from(op, first);
        run_whole(input, team, scratch);
        first += input.queries.shape[1];
    }
}

}  // namespace

extern const AttentionKernel attention = {accepts, scratch_bytes, run};

}  // namespace paceline::ISA
