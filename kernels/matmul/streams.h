// Where a packed matrix keeps its units: dealt in turn to several streams, each contiguous.
//
// A core's prefetchers keep only so many reads in flight for one stream, so walking eight side by
// side draws about a third more from memory. Each stream runs on from one tile to the next.
#pragma once

#include "matmul/tile.h"
#include "vector.h"

namespace paceline::ISA {

constexpr int WAYS = REGISTERS / 16;  // vectors of columns that share each load of an input
constexpr int TURNS = 8 / WAYS;       // a way's units go to this many streams
constexpr int PREFETCH_BYTES = 256;   // in each stream, beyond the unit in use

template <class F> class Streams {
public:
    explicit Streams(const Tile & tile)
        : base(tile.matrix),
          stream_bytes(tile.matrix_bytes / (TURNS * WAYS)),
          first_unit(tile.first_column / (WAYS * LANES) * tile.n_blocks / N_BLOCKS) {}

    INLINE F & at(unsigned unit, int way) const {
        const size_t index = first_unit + unit;
        return reinterpret_cast<F *>(stream(index, way))[index / TURNS];
    }

    // A block's worth of bytes. The streams take turns by block, however long a unit is.
    INLINE void prefetch(unsigned unit, unsigned block) const {
        constexpr int BYTES = sizeof(F) / N_BLOCKS;
        const size_t index = (first_unit + unit) * N_BLOCKS + block;
        UNROLL for (int way = 0; way < WAYS; way++) {
            const uint8_t * ahead = stream(index, way) + index / TURNS * BYTES + sizeof(F) + PREFETCH_BYTES;
            asm("" : "+r"(ahead));  // or GCC works out each line's address afresh
            UNROLL for (int line = 0; line < BYTES; line += 64) __builtin_prefetch(ahead + line);
        }
    }

private:
    static constexpr int N_BLOCKS = F::WEIGHTS / BLOCK;
    uint8_t * const base;
    const size_t stream_bytes, first_unit;

    INLINE uint8_t * stream(size_t index, int way) const { return base + (index % TURNS * WAYS + way) * stream_bytes; }
};

}  // namespace paceline::ISA
