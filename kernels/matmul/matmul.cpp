// The flat mat-mul quantises the input rows, groups them by weight matrix, and reads each matrix once.
#include <algorithm>
#include <optional>
#include <utility>

#include "arena.h"
#include "formats/grids.h"
#include "formats/k_quants.h"
#include "formats/levels.h"
#include "formats/simple.h"
#include "formats/sketch.h"
#include "formats/ternary.h"
#include "kernels.h"
#include "matmul/float_tile.h"
#include "matmul/packed_tile.h"

namespace paceline::ISA {
namespace {

// A task covers up to this many bytes of weights, but at least one tile.
constexpr int64_t TASK_BYTES = 32 << 10;
// This many bytes of inputs stay in L2 while the weights stream by. A core with a matrix unit has 2 MB of
// it, and nearly every one with AVX-512 has 1 MB.
#ifdef HAS_MATRIX_UNIT
constexpr int64_t PANEL_BYTES = 1 << 20;
#else
constexpr int64_t PANEL_BYTES = (LANES == 16 ? 704 : 384) << 10;
#endif
// A matrix unit multiplies this many rows at once, so panels are cut to hold whole sets of them.
constexpr int64_t ROW_SET = 16;
// Up to this many input blocks, it is faster for every thread to quantise all of them than to share
// the work and wait at a barrier.
constexpr int64_t PRIVATE_BLOCKS = 160;

const TileKernel * kernel_for(Format format) {
    switch (format) {
#define PACKED(name, id) \
    case Format::name: return &PackedTile<name>::KERNEL;
        PACKED_FORMATS(PACKED)
#undef PACKED
        default: break;
    }
    const TileKernel * found = nullptr;
    rows::with_float_format(format, [&]<class F>(F) { found = &FloatTile<F>::KERNEL; });
    return found;
}

// A geometry locates the matrices and tiles in a weight tensor. A packed matrix is padded to whole tiles.
struct Geometry {
    const TileKernel & kernel;
    int64_t length, n_blocks, n_columns, n_tiles;
    size_t tile_bytes, matrix_bytes;

    Geometry(Format format, const View & weights, bool is_packed)
        : kernel(*kernel_for(format)),
          length(weights.shape[0]),
          n_blocks(ceil_div(length, BLOCK)),
          n_columns(weights.shape[1]),
          n_tiles(ceil_div(weights.shape[1], kernel.n_columns)),
          tile_bytes(ceil_div(length, kernel.unit_weights) * kernel.unit_bytes),
          matrix_bytes(is_packed ? round_up(n_tiles * tile_bytes, kernel.unit_multiple * kernel.unit_bytes)
                                 : weights.stride[2]) {}

    Tile tile(void * weights, int64_t matrix, int64_t index) const {
        const int64_t first = index * kernel.n_columns;
        const int count = std::min<int64_t>(kernel.n_columns, n_columns - first);
        return {static_cast<uint8_t *>(weights) + matrix * matrix_bytes,
                matrix_bytes,
                int(n_blocks),
                int(length),
                first,
                count};
    }

    size_t input_bytes() const { return n_blocks * kernel.input_block_bytes; }

    int64_t most_panel_rows() const {
        return std::clamp<int64_t>(PANEL_BYTES / input_bytes() / ROW_SET * ROW_SET, ROW_SET, MAX_PANEL_ROWS);
    }
};

struct Workspace {
    char * inputs;
    Row * rows;
    Panel * panels;
    int64_t * n_panels;
    int64_t * ends;  // ends[m] is the index in `rows` at which the rows of matrix m end.

    Workspace(const MatMul & op, const Geometry & geometry, Arena & arena)
        : inputs(arena.take<char>(op.input.n_rows() * geometry.input_bytes())),
          rows(arena.take<Row>(op.output.n_rows())),
          panels(arena.take<Panel>(op.output.n_rows())),
          n_panels(arena.take<int64_t>(1)),
          ends(arena.take<int64_t>(op.weights.shape[2] + 1)) {}
};

bool is_private(const MatMul & op) { return op.input.n_rows() * op.input.shape[0] / BLOCK <= PRIVATE_BLOCKS; }

// Groups the rows by matrix with a counting sort, and cuts each group into panels of about equal size.
void group_rows(const MatMul & op, const Geometry & geometry, const Workspace & work, bool clears_unrouted) {
    const int64_t n_matrices = op.weights.shape[2];
    std::fill_n(work.ends, n_matrices + 1, 0);
    op.for_each_row([&](int64_t matrix, int64_t, float *) { work.ends[matrix + 1] += matrix >= 0; });
    for (int64_t m = 0; m < n_matrices; m++) work.ends[m + 1] += work.ends[m];
    op.for_each_row([&](int64_t matrix, int64_t input, float * output) {
        if (matrix >= 0)
            work.rows[work.ends[matrix]++] = {work.inputs + input * geometry.input_bytes(), output};
        else if (clears_unrouted) std::fill_n(output, op.output.shape[0], 0.f);
    });

    Panel * panel = work.panels;
    for (int64_t m = 0, first = 0; m < n_matrices; m++) {
        for (int64_t left = ceil_div(work.ends[m] - first, geometry.most_panel_rows()); left > 0; left--) {
            const int64_t rest = work.ends[m] - first;
            const int n_rows = std::min<int64_t>(rest, round_up(ceil_div(rest, left), ROW_SET));
            *panel++ = {m, work.rows + first, n_rows};
            first += n_rows;
        }
    }
    *work.n_panels = panel - work.panels;
}

// Prepares one of `n_parts` equal parts of the input.
void prepare_part(const View & input, const Geometry & geometry, char * to, int part, int n_parts) {
    const int64_t total = geometry.n_blocks * input.n_rows(), end = total * (part + 1) / n_parts;
    for (int64_t i = total * part / n_parts; i < end;) {
        const int64_t r = i / geometry.n_blocks, first = i % geometry.n_blocks;
        const int64_t n_whole = geometry.length / BLOCK - first,
                      count = n_whole ? std::min(n_whole, end - i) : 1;
        const float * from = input.nth_row<float>(r) + first * BLOCK;
        float tail[BLOCK];
        if (!n_whole) std::fill(std::copy_n(from, geometry.length % BLOCK, tail), tail + BLOCK, 0.f);
        geometry.kernel.prepare_input(
            n_whole ? from : tail, count,
            to + r * geometry.input_bytes() + first * geometry.kernel.input_block_bytes);
        i += count;
    }
}

// Each thread has its own interleaved copy of the panel that it is working on.
size_t interleaved_bytes(const MatMul & op, const Geometry & geometry) {
    const size_t spare = ROW_SET * geometry.kernel.input_block_bytes;  // The last set is read whole.
    return round_up(std::min(op.output.n_rows(), geometry.most_panel_rows()) * geometry.input_bytes() + spare,
                    64);
}

void run(const MatMul & op, const Team & team, void * scratch) {
    const Geometry geometry(op.format, op.weights, op.is_packed);
    Arena arena(scratch);
    char * interleaved = arena.take<char>(team.size * interleaved_bytes(op, geometry)) +
                         team.rank * interleaved_bytes(op, geometry);
    Workspace work(op, geometry, arena);
    if (is_private(op)) {
        for (int skipped = 0; skipped < team.rank; skipped++) work = Workspace(op, geometry, arena);
        prepare_part(op.input, geometry, work.inputs, 0, 1);
        group_rows(op, geometry, work, team.rank == 0);
    } else {
        prepare_part(op.input, geometry, work.inputs, team.rank, team.size);
        if (team.rank == 0) group_rows(op, geometry, work, true);
        team.wait_for_all();
    }
    const int64_t per_band = MatMul::BAND / geometry.kernel.n_columns;
    const int64_t n_tiles = op.bands.empty() ? geometry.n_tiles : op.bands.size() * per_band;
    const int64_t fair_share = ceil_div(n_tiles * *work.n_panels, team.size);
    const int64_t per_task =
        std::max<int64_t>(1, std::min<int64_t>(TASK_BYTES / geometry.tile_bytes, fair_share / 4));
    const int64_t per_panel = ceil_div(n_tiles, per_task);
    const auto multiply = op.is_packed ? geometry.kernel.multiply_packed : geometry.kernel.multiply_in_place;
#ifdef HAS_MATRIX_UNIT
    std::optional<MatrixUnit> matrix_unit;
    if (op.output.n_rows() >= MatrixUnit::MIN_ROWS) matrix_unit.emplace();
#endif
    const Panel * in_hand = nullptr;
    team.share(*work.n_panels * per_panel, [&](int64_t task) {
        const int64_t first = task % per_panel * per_task;
        const Panel & panel = work.panels[task / per_panel];
        if (std::exchange(in_hand, &panel) != &panel)
            geometry.kernel.interleave(panel, geometry.n_blocks, interleaved);
        for (int64_t i = first; i < std::min(n_tiles, first + per_task); i++) {
            const int64_t index = op.bands.empty() ? i : op.bands[i / per_band] * per_band + i % per_band;
            if (index < geometry.n_tiles)
                multiply(geometry.tile(op.weights.data, panel.matrix, index), panel, interleaved);
        }
    });
}

size_t scratch_bytes(const MatMul & op, int n_threads) {
    const Geometry geometry(op.format, op.weights, op.is_packed);
    Arena arena;
    arena.take<char>(n_threads * interleaved_bytes(op, geometry));
    for (int copy = 0; copy < (is_private(op) ? n_threads : 1); copy++) Workspace(op, geometry, arena);
    return arena.bytes();
}

Placement placement(Format format, int64_t length) {
    const TileKernel * kernel = kernel_for(format);
    if (!kernel || length == 0) return Placement::DECLINED;
    if (!kernel->pack) return Placement::IN_PLACE;
    return length % kernel->unit_weights ? Placement::DECLINED : Placement::BEST_PACKED;
}

size_t packed_bytes(Format format, const View & weights) {
    return Geometry(format, weights, true).matrix_bytes * weights.shape[2];
}

void pack(Format format, const View & weights, uint8_t * to, int part, int n_parts) {
    const Geometry plain(format, weights, false), packed(format, weights, true);
    const int64_t total = weights.shape[2] * packed.n_tiles;
    for (int64_t i = total * part / n_parts; i < total * (part + 1) / n_parts; i++) {
        const int64_t matrix = i / packed.n_tiles, index = i % packed.n_tiles;
        packed.kernel.pack(plain.tile(weights.data, matrix, index), packed.tile(to, matrix, index));
    }
}

}  // namespace

extern const MatMulKernel matmul = {placement, packed_bytes, pack, scratch_bytes, run};

}  // namespace paceline::ISA
