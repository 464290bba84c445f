// Flat attention: keys and values are read once for all rows and all query heads of a group.
#include "span.h"

namespace paceline::ISA {
namespace {

constexpr size_t MAX_SPLIT_BYTES = 256 << 20;

// Partials and their sums for some number of queries.
struct Results {
    Partial * partials;
    Floats * sums;
};

// How the work divides. With too few bundles to go round, each of their spans is a task of its own,
// and the results are merged after a barrier, in the order that one thread would have used.
struct Layout {
    int64_t group, per_head, bundle_size, bundles_per_head, n_bundles, n_spans, n_vectors;
    bool split;

    Layout(const Attention & op, int n_threads) {
        group = op.queries.shape[2] / op.keys.shape[2];
        per_head = group * op.queries.shape[1];
        bundle_size = ceil_div(per_head, ceil_div(per_head, MAX_QUERIES));
        bundles_per_head = ceil_div(per_head, bundle_size);
        n_bundles = bundles_per_head * op.keys.shape[2] * op.queries.shape[3];
        n_spans = ceil_div(op.mask.shape[0], SPAN);
        n_vectors = op.values.shape[0] / LANES;
        const size_t split_bytes = n_bundles * n_spans * bundle_size * n_vectors * sizeof(Floats);
        split = n_threads > 1 && n_spans > 1 && n_bundles < 4 * n_threads && split_bytes <= MAX_SPLIT_BYTES;
    }

    Bundle bundle(const Attention & op, int64_t index) const {
        const int64_t head = index / bundles_per_head, first = index % bundles_per_head * bundle_size;
        return {head / op.keys.shape[2], head % op.keys.shape[2], first, int(std::min(bundle_size, per_head - first))};
    }

    Results take(Arena & arena, int64_t n_sets) const {
        return {arena.take<Partial>(n_sets * bundle_size), arena.take<Floats>(n_sets * bundle_size * n_vectors)};
    }

    Results set(const Results & sets, int64_t index) const {
        return {sets.partials + index * bundle_size, sets.sums + index * bundle_size * n_vectors};
    }
};

// One thread's share of the work.
class Worker {
public:
    Worker(const Attention & op, const Layout & layout, Arena & arena)
        : op(op), layout(layout), kernel(op, arena), latest(layout.take(arena, 1)), merged(layout.take(arena, 1)) {}

    void attend_span(int64_t task, const Results & all) {
        const Results to = layout.set(all, task);
        kernel.attend(layout.bundle(op, task % layout.n_bundles), task / layout.n_bundles, to.partials, to.sums);
    }

    // Writes a bundle's output, from spans that are in `all` if the work was split.
    void finish_bundle(int64_t index, const Results & all) {
        const Bundle bundle = layout.bundle(op, index);
        std::fill_n(merged.sums, bundle.size * layout.n_vectors, Floats{});
        for (int q = 0; q < bundle.size; q++) {
            merged.partials[q] = op.sinks ? Partial{op.sinks[head_of(bundle, q)], 1} : Partial{-INFINITY, 0};
        }
        for (int64_t span = 0; span < layout.n_spans; span++) {
            if (!layout.split) kernel.attend(bundle, span, latest.partials, latest.sums);
            const Results next = layout.split ? layout.set(all, span * layout.n_bundles + index) : latest;
            for (int q = 0; q < bundle.size; q++) merge(q, next);
        }
        for (int q = 0; q < bundle.size; q++) {
            float * output = op.output.row<float>(head_of(bundle, q), (bundle.first + q) / layout.group, bundle.sequence);
            const float inverse = merged.partials[q].mass == 0 ? 0 : 1 / merged.partials[q].mass;
            for (int v = 0; v < layout.n_vectors; v++) store(output + v * LANES, merged.sums[q * layout.n_vectors + v] * inverse);
        }
    }

private:
    const Attention & op;
    const Layout & layout;
    SpanKernel kernel;
    const Results latest, merged;

    int64_t head_of(const Bundle & bundle, int q) const { return bundle.key_head * layout.group + (bundle.first + q) % layout.group; }

    void merge(int q, const Results & next) {
        const Partial added = next.partials[q];
        if (added.mass == 0) return;
        Partial & total = merged.partials[q];
        const float top = std::max(total.top, added.top);
        const float old_share = std::exp(total.top - top), new_share = std::exp(added.top - top);
        total = {top, total.mass * old_share + added.mass * new_share};
        for (int64_t v = q * layout.n_vectors; v < (q + 1) * layout.n_vectors; v++) {
            merged.sums[v] = fma(next.sums[v], splat(new_share), merged.sums[v] * old_share);
        }
    }
};

bool accepts(const Attention & op) {
    const auto readable = [](Format format) { return format == Format::F16 || format == Format::Q8_0 || format == Format::Q4_0; };
    const int64_t n_sequences = op.queries.shape[3];
    return readable(op.key_format) && readable(op.value_format) && op.keys.shape[0] % BLOCK == 0 && op.values.shape[0] % BLOCK == 0 &&
           op.mask.shape[0] % STEP == 0 && op.mask.shape[2] == 1 && op.keys.shape[2] == op.values.shape[2] &&
           op.keys.shape[3] == op.values.shape[3] && (op.keys.shape[3] == 1 || op.keys.shape[3] == n_sequences) &&
           op.queries.n_rows() > 0;
}

Results take_split(const Layout & layout, Arena & arena) { return layout.take(arena, layout.split ? layout.n_bundles * layout.n_spans : 0); }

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

void run(const Attention & op, const Team & team, void * scratch) {
    const Layout layout(op, team.size);
    Arena arena(scratch);
    const Results all = take_split(layout, arena);
    arena.take<char>(team.rank * worker_bytes(op, layout));
    Worker worker(op, layout, arena);
    if (layout.split) {
        team.share(layout.n_bundles * layout.n_spans, [&](int64_t task) { worker.attend_span(task, all); });
        team.wait_for_all();
    }
    team.share(layout.n_bundles, [&](int64_t index) { worker.finish_bundle(index, all); });
}

}  // namespace

extern const AttentionKernel attention = {accepts, scratch_bytes, run};

}  // namespace paceline::ISA
