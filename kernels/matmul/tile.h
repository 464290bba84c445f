// What the mat-mul's driver needs to know of a format: a few output columns at a time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace paceline {

constexpr int MAX_PANEL_ROWS = 64;

struct Row {
    const void * input;  // its prepared blocks
    float * output;
};

// Batch rows that meet the same matrix.
struct Panel {
    int64_t matrix;
    const Row * rows;
    int n_rows;
};

// Lays a panel's inputs out as [block][row], the order in which a tile reads them.
template <class Block> void interleave(const Panel & panel, int n_blocks, void * to) {
    for (int r = 0; r < panel.n_rows; r++) {
        const Block * from = static_cast<const Block *>(panel.rows[r].input);
        for (int block = 0; block < n_blocks; block++)
            static_cast<Block *>(to)[block * panel.n_rows + r] = from[block];
    }
}

struct Tile {
    uint8_t * matrix;
    size_t matrix_bytes;
    int n_blocks;  // in a row
    int64_t first_column;
    int n_columns;  // fewer than the format's only in a matrix's last tile
};

struct TileKernel {
    int n_columns;
    int unit_weights;   // a row's length must be a multiple
    size_t unit_bytes;  // of all the columns
    int unit_multiple;  // a packed matrix is padded to a multiple of this many units
    size_t input_block_bytes;
    // From GGUF's layout, with zeros for missing columns. Null if the weights are used as they lie.
    void (*pack)(const uint8_t * from, size_t row_bytes, const Tile & to);
    void (*prepare_input)(const float * from, int n_blocks, void * to);
    void (*interleave)(const Panel &, int n_blocks, void * to);
    void (*multiply)(const Tile &, const Panel &, const void * interleaved);
};

}  // namespace paceline
