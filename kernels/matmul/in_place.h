// A matrix in GGUF's layout is packed one unit at a time, just before that is multiplied. The arithmetic is
// then that of a packed matrix, and so are the results.
#pragma once

#include "formats/gguf_units.h"
#include "matmul/streams.h"

namespace paceline::ISA {

template <class F> class InPlace {
public:
    explicit InPlace(const Tile & tile)
        : row_bytes(tile.n_blocks / N_BLOCKS * F::GGUF_BYTES),
          first(tile.matrix + tile.first_column * row_bytes),
          end(tile.matrix + tile.matrix_bytes) {}

    __attribute__((noinline)) void pack(unsigned unit, int way, F & to) const {
        to.set(
            GgufUnits<F::GGUF_BYTES>(first + way * LANES * row_bytes + unit * F::GGUF_BYTES, row_bytes, end)
                .start());
    }

    // The result lasts until this way's next unit is asked for.
    INLINE const F & at(unsigned unit, int way) {
        pack(unit, way, packed[way]);
        return packed[way];
    }

    // A tile is read across its rows, which no prefetcher follows. So each block fetches its share of the next
    // tile into L2, from a few places that each move straight on.
    INLINE void prefetch(unsigned unit, unsigned block) const {
        constexpr int BYTES = WAYS * LANES * F::GGUF_BYTES / N_BLOCKS / N_PLACES;
        const size_t tile_bytes = WAYS * LANES * row_bytes;
        const uint8_t * ahead = first + tile_bytes + (unit * N_BLOCKS + block) * BYTES;
        UNROLL
        for (int place = 0; place < N_PLACES; place++, ahead += tile_bytes / N_PLACES) {
            UNROLL
            for (int line = 0; line < BYTES; line += 64) __builtin_prefetch(ahead + line, 0, 2);
        }
    }

private:
    static constexpr int N_BLOCKS = F::WEIGHTS / BLOCK, N_PLACES = WAYS * LANES / 8;
    const size_t row_bytes;
    const uint8_t *const first, *const end;
    alignas(64) F packed[WAYS];
};

}  // namespace paceline::ISA
