// The flat mat-mul: quantise the rows, group them by weight matrix, and read each matrix once.
#include <algorithm>
#include <array>
#include <utility>

#include "arena.h"
#include "formats/q4_0.h"
#include "formats/q8_0.h"
#include "kernels.h"
#include "tile.h"

namespace paceline::ISA {
namespace {

constexpr int PREFETCH_BYTES = 2048;
constexpr int64_t TASK_BYTES = 32 << 10;    // weights in one task
constexpr int64_t PANEL_BYTES = 192 << 10;  // activations that stay in L2 while the weights stream by
constexpr int64_t PRIVATE_BLOCKS = 384;     // up to here, every thread quantising all beats a barrier

template <class Visit> bool with_format(Format format, Visit && visit) {
    switch (format) {
        case Format::Q4_0: visit(Q4_0{}); return true;
        case Format::Q8_0: visit(Q8_0{}); return true;
        default: return false;
    }
}

// Batch rows that meet the same matrix.
struct Panel {
    int64_t matrix;
    const Row * rows;
    int n_rows;
};

struct Workspace {
    Activations * inputs;
    Row * rows;
    Panel * panels;
    int64_t * n_panels;
    int64_t * ends;  // for each matrix, where its rows end

    Workspace(const MatMul & op, Arena & arena)
        : inputs(arena.take<Activations>(op.input.n_rows() * op.input.shape[0] / BLOCK)),
          rows(arena.take<Row>(op.output.n_rows())),
          panels(arena.take<Panel>(op.output.n_rows())),
          n_panels(arena.take<int64_t>(1)),
          ends(arena.take<int64_t>(op.weights.shape[2] + 1)) {}
};

bool is_private(const MatMul & op) { return op.input.n_rows() * op.input.shape[0] / BLOCK <= PRIVATE_BLOCKS; }

// Calls `visit(matrix, input row, output)` for every output row.
template <class Visit> void for_each_row(const MatMul & op, Visit && visit) {
    const View & in = op.input, & out = op.output;
    for (int64_t i3 = 0; i3 < out.shape[3]; i3++) {
        for (int64_t i2 = 0; i2 < out.shape[2]; i2++) {
            const int64_t first = (i3 * in.shape[2] + i2) * in.shape[1];
            for (int64_t i1 = 0; i1 < out.shape[1]; i1++) {
                const int64_t matrix = op.experts.data ? op.experts.row<int32_t>(i2)[i1] : i2 * op.weights.shape[2] / out.shape[2];
                visit(matrix, first + i1 % in.shape[1], out.row<float>(i1, i2, i3));
            }
        }
    }
}

// A counting sort of the rows by matrix, cut into panels of about equal size.
void group_rows(const MatMul & op, const Workspace & work, bool clears_unrouted) {
    const int64_t n_matrices = op.weights.shape[2], n_blocks = op.input.shape[0] / BLOCK;
    std::fill_n(work.ends, n_matrices + 1, 0);
    for_each_row(op, [&](int64_t matrix, int64_t, float *) { work.ends[matrix + 1] += matrix >= 0; });
    for (int64_t m = 0; m < n_matrices; m++) work.ends[m + 1] += work.ends[m];
    for_each_row(op, [&](int64_t matrix, int64_t input, float * output) {
        if (matrix >= 0) work.rows[work.ends[matrix]++] = {work.inputs + input * n_blocks, output};
        else if (clears_unrouted) std::fill_n(output, op.output.shape[0], 0.f);
    });

    const int64_t most = std::max<int64_t>(2, PANEL_BYTES / (n_blocks * sizeof(Activations) * MAX_ROWS)) * MAX_ROWS;
    Panel * panel = work.panels;
    for (int64_t m = 0, first = 0; m < n_matrices; m++) {
        for (int64_t left = ceil_div(work.ends[m] - first, most); left > 0; left--) {
            const int64_t even = ceil_div(work.ends[m] - first, left * MAX_ROWS) * MAX_ROWS;
            const int n_rows = std::min(even, work.ends[m] - first);
            *panel++ = {m, work.rows + first, n_rows};
            first += n_rows;
        }
    }
    *work.n_panels = panel - work.panels;
}

// Quantises one of `n_parts` equal parts of the input.
template <class F> void quantise_part(const View & input, Activations * to, int part, int n_parts) {
    const int64_t n_blocks = input.shape[0] / BLOCK, total = n_blocks * input.n_rows();
    const int64_t end = total * (part + 1) / n_parts;
    for (int64_t i = total * part / n_parts; i < end;) {
        const int64_t r = i / n_blocks, outer = r / input.shape[1];
        const float * row = input.row<float>(r % input.shape[1], outer % input.shape[2], outer / input.shape[2]);
        for (int64_t b = i % n_blocks; b < n_blocks && i < end; b++, i++) quantise<F>(row + b * BLOCK, to[i]);
    }
}

template <class F, int... I> constexpr auto tile_loops(std::integer_sequence<int, I...>) {
    return std::array{multiply_tile<F, I + 1>...};
}

template <class F> void multiply_tiles(const MatMul & op, const Panel & panel, int64_t first, int64_t end) {
    static constexpr auto loops = tile_loops<F>(std::make_integer_sequence<int, MAX_ROWS>());
    const int n_blocks = op.weights.shape[0] / BLOCK, n_passes = ceil_div(panel.n_rows, MAX_ROWS);
    const int step = F::BYTES * LANES / n_passes;
    for (int64_t tile = first; tile < end; tile++) {
        const uint8_t * packed = op.weights.row<uint8_t>(tile * LANES, panel.matrix);
        // Several passes over a tile each fetch their share of the next, so memory never idles.
        const uint8_t * ahead = packed + (n_passes > 1 ? n_blocks * F::BYTES * LANES : PREFETCH_BYTES);
        for (int pass = 0, row = 0; pass < n_passes; pass++, ahead += n_blocks * step) {
            const int n_rows = n_passes == 1 ? panel.n_rows : ceil_div(panel.n_rows - row, n_passes - pass);
            loops[n_rows - 1](packed, n_blocks, panel.rows + row, tile * LANES, {ahead, step});
            row += n_rows;
        }
    }
}

template <class F> void multiply(const MatMul & op, const Team & team, void * scratch) {
    Arena arena(scratch);
    Workspace work(op, arena);
    if (is_private(op)) {
        for (int skipped = 0; skipped < team.rank; skipped++) work = Workspace(op, arena);
        quantise_part<F>(op.input, work.inputs, 0, 1);
        group_rows(op, work, team.rank == 0);
    } else {
        quantise_part<F>(op.input, work.inputs, team.rank, team.size);
        if (team.rank == 0) group_rows(op, work, true);
        team.wait_for_all();
    }
    const int64_t n_tiles = op.weights.shape[1] / LANES;
    const int64_t fair_share = ceil_div(n_tiles * *work.n_panels, team.size);
    const int64_t per_task = std::max<int64_t>(1, std::min<int64_t>(TASK_BYTES / (op.weights.stride[1] * LANES), fair_share / 4));
    const int64_t per_panel = ceil_div(n_tiles, per_task);
    team.share(*work.n_panels * per_panel, [&](int64_t task) {
        const int64_t first = task % per_panel * per_task;
        multiply_tiles<F>(op, work.panels[task / per_panel], first, std::min(n_tiles, first + per_task));
    });
}

bool accepts(Format format, int64_t length, int64_t columns) {
    return with_format(format, [](auto) {}) && length % BLOCK == 0 && columns % LANES == 0;
}

void pack(Format format, const uint8_t * from, uint8_t * to, int64_t length, int64_t n_columns) {
    const int64_t n_blocks = length / BLOCK;
    with_format(format, [&]<class F>(F) {
        for (int64_t first = 0; first < n_columns; first += LANES) {
            for (int64_t b = 0; b < n_blocks; b++, to += F::BYTES * LANES) {
                for (int lane = 0; lane < LANES; lane++) F::pack(from + ((first + lane) * n_blocks + b) * F::BYTES, lane, to);
            }
        }
    });
}

size_t scratch_bytes(const MatMul & op, int n_threads) {
    Arena arena;
    for (int copy = 0; copy < (is_private(op) ? n_threads : 1); copy++) Workspace(op, arena);
    return arena.bytes();
}

void run(const MatMul & op, const Team & team, void * scratch) {
    with_format(op.format, [&]<class F>(F) { multiply<F>(op, team, scratch); });
}

}  // namespace

extern const MatMulKernel matmul = {accepts, pack, scratch_bytes, run};

}  // namespace paceline::ISA
