// A packed matrix deals its units in turn to several streams. Each stream is contiguous in memory and
// continues from one tile to the next.
#pragma once

#include <bit>

#include "matmul/tile.h"
#include "vector.h"
#include "walk.h"

namespace paceline::ISA {

// A tile is this many vectors of columns wide. These "ways" share each load of an input.
constexpr int WAYS = REGISTERS / 16;
constexpr int MOST_TURNS = MOST_STREAMS / WAYS;  // One way's units are dealt to at most this many streams.

template <class F> class Streams {
public:
    explicit Streams(const Tile & tile)
        : base(tile.matrix),
          stream_bytes((tile.matrix_bytes >> turn_bits) / WAYS),
          first_unit(tile.first_column / (WAYS * LANES) * tile.n_blocks / N_BLOCKS) {}

    INLINE F & at(unsigned unit, int way) const {
        const size_t index = first_unit + unit;
        return reinterpret_cast<F *>(stream(index, way))[index >> turn_bits];
    }

    // Prefetches one block's worth of bytes for each way. Prefetches move to the next stream with
    // every block, however many blocks a unit has.
    INLINE void prefetch(unsigned unit, unsigned block) const {
        constexpr int BYTES = sizeof(F) / N_BLOCKS;
        const size_t index = (first_unit + unit) * N_BLOCKS + block;
        UNROLL
        for (int way = 0; way < WAYS; way++) {
            const uint8_t * ahead =
                stream(index, way) + (index >> turn_bits) * BYTES + sizeof(F) + walk.ahead_bytes;
            asm("" : "+r"(ahead));  // Without this, GCC computes each line's address from scratch.
            UNROLL
            for (int line = 0; line < BYTES; line += 64) walk.prefetch(ahead + line);
        }
    }

private:
    static constexpr int N_BLOCKS = F::WEIGHTS / BLOCK;
    const Walk walk = best_walk();
    const int turn_bits = std::countr_zero(unsigned(walk.n_streams / WAYS));
    uint8_t * const base;
    const size_t stream_bytes, first_unit;

    INLINE uint8_t * stream(size_t index, int way) const {
        return base + ((index & ((1 << turn_bits) - 1)) * WAYS + way) * stream_bytes;
    }
};

}  // namespace paceline::ISA
