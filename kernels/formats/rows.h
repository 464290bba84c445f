// These formats are read as floats from their original layout. They serve KV caches, and weights that are
// floats already. `floats(block, i)` returns LANES values, starting at value i of a block of BYTES bytes.
#pragma once

#include "kernels.h"
#include "vector.h"

namespace paceline::ISA::rows {

struct F32 {
    static constexpr int BYTES = 4 * BLOCK;
    static INLINE Floats floats(const uint8_t * block, int i) { return load<Floats>(block + 4 * i); }
};

struct F16 {
    static constexpr int BYTES = 2 * BLOCK;
    static INLINE Floats floats(const uint8_t * block, int i) { return from_halves(block + 2 * i); }
};

struct BF16 {
    static constexpr int BYTES = 2 * BLOCK;
    static INLINE Floats floats(const uint8_t * block, int i) { return from_bfloats(block + 2 * i); }
};

struct Q8_0 {
    static constexpr int BYTES = 34;
    static INLINE Floats floats(const uint8_t * block, int i) {
        return to_floats(from_bytes(block + 2 + i)) * from_half(block);
    }
};

struct Q4_0 {
    static constexpr int BYTES = 18;
    static INLINE Floats floats(const uint8_t * block, int i) {
        return to_floats((from_bytes(block + 2 + i % 16) >> (i / 16 * 4) & 15) - 8) * from_half(block);
    }
};

// Both functions call `visit` with the format's struct, or return false if they do not know the format.
template <class Visit> INLINE bool with_float_format(Format format, Visit && visit) {
    if (format == Format::F16) visit(F16{});
    else if (format == Format::BF16) visit(BF16{});
    else if (format == Format::F32) visit(F32{});
    else return false;
    return true;
}

template <class Visit> INLINE bool with_cache_format(Format format, Visit && visit) {
    if (format == Format::Q8_0) visit(Q8_0{});
    else if (format == Format::Q4_0) visit(Q4_0{});
    else return with_float_format(format, visit);
    return true;
}

}  // namespace paceline::ISA::rows
