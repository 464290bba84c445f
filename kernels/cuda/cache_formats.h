// Decoding a quantised cache's rows in registers. A block is a scale of 16 bits, and then the codes of 32 values.
#pragma once

#ifdef __CUDACC__
#include "device.cuh"
#endif

namespace paceline::cuda {

constexpr int BLOCK_VALUES = 32;

// A value is its block's scale times its code less ZERO. `codes` takes four of them from the word at their byte.
struct Q8_0 {
    static constexpr int BLOCK_BYTES = 34, ZERO = 128;
    static DEVICE int byte_of(int value) { return value; }
    static DEVICE uint32_t codes(uint32_t word, int) { return word ^ 0x80808080; }
};

struct Q4_0 {
    static constexpr int BLOCK_BYTES = 18, ZERO = 8;
    static DEVICE int byte_of(int value) { return value % 16; }
    static DEVICE uint32_t codes(uint32_t word, int value) { return word >> value / 16 * 4 & 0x0f0f0f0f; }
};

// Reads a row's values from `first` on: a whole block, or a part that lies within one half of a block.
// Blocks are aligned to only two bytes, so it may read one word past the row.
template <class Format> class Codes {
public:
    DEVICE Codes(const uint32_t * row, int first) : first(first % BLOCK_VALUES) {
        const int block = first / BLOCK_VALUES * Format::BLOCK_BYTES;
        const int start = block + 2 + Format::byte_of(this->first);
        scale = pick_bytes(row[block / 4], 0, block % 4 ? 0x3232 : 0x1010);
        words = row + start / 4, alignment = start % 4 ? 0x5432 : 0x3210;
    }

    // Returns one byte for each of the four values from `offset` on.
    DEVICE uint32_t at(int offset) const {
        const uint32_t * pair = words + Format::byte_of(offset) / 4;
        return Format::codes(pick_bytes(pair[0], pair[1], alignment), first + offset);
    }

    Halves scale;  // in both halves

private:
    const int first;
    const uint32_t * words;
    uint32_t alignment;
};

// Decodes bytes 0 and 1 into `low`, and 2 and 3 into `high`. Under the byte 0x64, a code is the half 1024 + code.
template <class Format> DEVICE void decode(uint32_t codes, Halves scales, Halves & low, Halves & high) {
    constexpr Halves OFFSET = 0x64006400 + Format::ZERO * 0x00010001;
    low = product(difference(pick_bytes(codes, 0x64, 0x4140), OFFSET), scales);
    high = product(difference(pick_bytes(codes, 0x64, 0x4342), OFFSET), scales);
}

}  // namespace paceline::cuda
