// Weights as GGUF stores them, turned so that a vector's lanes are weight rows.
#pragma once

#include "vector.h"

namespace paceline::ISA {

// This is a place in one unit of each of LANES rows. It is used like a pointer to bytes, and gives every
// row's value at once.
struct UnitBytes {
    const Floats * words;  // Lane i of words[n] has bytes 4n to 4n + 3 of row i's unit.
    int offset = 0;

    INLINE UnitBytes operator+(int n) const { return {words, offset + n}; }
    INLINE Words operator[](int n) const { return (*this + n).bits(8); }

    // Returns the little-endian number in the next 8, 16 or 32 bits.
    INLINE Words bits(int count) const {
        const int skipped = offset % 4 * 8;
        Words value = Words(words[offset / 4]) >> skipped;
        if (skipped + count > 32) value |= Words(words[offset / 4 + 1]) << (32 - skipped);
        return count == 32 ? value : value & ((1u << count) - 1);
    }
};

template <int BYTES> class GgufUnits {
public:
    // The first row's unit is at `from`. Whatever lies at or past `end` counts as zeros.
    INLINE GgufUnits(const uint8_t * from, size_t row_bytes, const uint8_t * end) {
        uint8_t padded[LANES][READ_BYTES];
        const ptrdiff_t n_left = end - from;
        if (__builtin_expect(n_left < ptrdiff_t((LANES - 1) * row_bytes + READ_BYTES), false)) {
            std::memset(padded, 0, sizeof padded);
            for (size_t lane = 0; lane < LANES && ptrdiff_t(lane * row_bytes) < n_left; lane++)
                std::memcpy(padded[lane], from + lane * row_bytes, BYTES);
            from = &padded[0][0], row_bytes = READ_BYTES;
        }
        UNROLL
        for (int square = 0; square < N_SQUARES; square++) {
            Floats vectors[LANES];
            UNROLL
            for (int lane = 0; lane < LANES; lane++)
                vectors[lane] = load<Floats>(from + lane * row_bytes + square * sizeof(Floats));
            transpose(vectors);
            UNROLL
            for (int i = 0; i < LANES; i++) {
                if (square * LANES + i < N_WORDS) words[square * LANES + i] = vectors[i];
            }
        }
    }

    INLINE UnitBytes start() const { return {words}; }

private:
    static constexpr int N_WORDS = (BYTES + 3) / 4, N_SQUARES = (N_WORDS + LANES - 1) / LANES;
    static constexpr int READ_BYTES = N_SQUARES * sizeof(Floats);
    Floats words[N_WORDS];
};

}  // namespace paceline::ISA
