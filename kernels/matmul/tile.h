// This is the interface between the mat-mul's driver and a format. The driver works on one tile,
// which is a few output columns, at a time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace paceline {

constexpr int MAX_PANEL_ROWS = 64;

struct Row {
    const void * input;  // This points to the row's blocks, as `prepare_input` wrote them.
    float * output;
};

// A panel is a set of batch rows that are multiplied by the same matrix.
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
    int n_blocks;  // A weight row has this many blocks.
    int length;    // It has this many weights. Only floats can end within a block.
    int64_t first_column;
    int n_columns;  // Only a matrix's last tile can have fewer columns than TileKernel::n_columns.
};

struct TileKernel {
    int n_columns;
    int unit_weights;   // A quantised row's length must be a multiple of this.
    size_t unit_bytes;  // This is the size of one unit across all the columns of a tile.
    int unit_multiple;  // A packed matrix is padded to a multiple of this many units.
    size_t input_block_bytes;
    // Packs a tile from GGUF's layout, with zeros for missing columns. It is null for a format that is never
    // packed, and so is `multiply_packed`.
    void (*pack)(const Tile & from, const Tile & to);
    void (*prepare_input)(const float * from, int n_blocks, void * to);
    void (*interleave)(const Panel &, int n_blocks, void * to);
    void (*multiply_in_place)(const Tile &, const Panel &, const void * interleaved);
    void (*multiply_packed)(const Tile &, const Panel &, const void * interleaved);
};

}  // namespace paceline
