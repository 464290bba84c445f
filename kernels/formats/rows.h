// These formats are read as floats from their original layout. They serve KV caches, and weights that are
// floats already. `floats(block, i)` returns LANES values, starting at value i of a block of BYTES bytes.
#pragma once

#include "codebooks.h"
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

// It has a sign, four bits of exponent and three of mantissa.
struct F8_E4M3 {
    static constexpr int BYTES = BLOCK;
    static INLINE Floats floats(const uint8_t * block, int i) {
        const Ints byte = from_bytes(block + i), size = byte & 0x7f;
        const Floats magnitude = size < 8 ? to_floats(size) * 0x1p-9f : Floats((size << 20) + (120 << 23));
        return Floats(Ints(magnitude) | (byte & INT32_MIN));
    }
};

// Returns codes from the low nibbles of 16 bytes, and then from their high ones.
INLINE Ints nibbles(const uint8_t * bytes, int i) { return from_bytes(bytes + i % 16) >> (i / 16 * 4) & 15; }

// The codes' fifth bits come before their nibbles.
INLINE Ints five_bits(const uint8_t * bytes, int i) {
    return nibbles(bytes + 4, i) | (splat(load<int32_t>(bytes)) >> (lane_numbers() + i) & 1) << 4;
}

struct Q4_0 {
    static constexpr int BYTES = 18;
    static INLINE Floats floats(const uint8_t * block, int i) {
        return to_floats(nibbles(block + 2, i) - 8) * from_half(block);
    }
};

struct Q4_1 {
    static constexpr int BYTES = 20;
    static INLINE Floats floats(const uint8_t * block, int i) {
        return fma(to_floats(nibbles(block + 4, i)), splat(from_half(block)), splat(from_half(block + 2)));
    }
};

struct Q5_0 {
    static constexpr int BYTES = 22;
    static INLINE Floats floats(const uint8_t * block, int i) {
        return to_floats(five_bits(block + 2, i) - 16) * from_half(block);
    }
};

struct Q5_1 {
    static constexpr int BYTES = 24;
    static INLINE Floats floats(const uint8_t * block, int i) {
        return fma(to_floats(five_bits(block + 4, i)), splat(from_half(block)), splat(from_half(block + 2)));
    }
};

struct IQ4_NL {
    static constexpr int BYTES = 18;
    static INLINE Floats floats(const uint8_t * block, int i) {
        const Words levels = Words(look_up(IQ4_NL_LEVELS, nibbles(block + 2, i)));
        return to_floats(Ints(levels << 24) >> 24) * from_half(block);
    }
};

// Both functions call `visit` with the format's struct, or return false if they do not know the format.
template <class Visit> INLINE bool with_float_format(Format format, Visit && visit) {
    if (format == Format::F16) visit(F16{});
    else if (format == Format::BF16) visit(BF16{});
    else if (format == Format::F32) visit(F32{});
    else if (format == Format::F8_E4M3) visit(F8_E4M3{});
    else return false;
    return true;
}

template <class Visit> INLINE bool with_cache_format(Format format, Visit && visit) {
    if (format == Format::Q8_0) visit(Q8_0{});
    else if (format == Format::Q4_0) visit(Q4_0{});
    else if (format == Format::Q4_1) visit(Q4_1{});
    else if (format == Format::Q5_0) visit(Q5_0{});
    else if (format == Format::Q5_1) visit(Q5_1{});
    else if (format == Format::IQ4_NL) visit(IQ4_NL{});
    else return with_float_format(format, visit);
    return true;
}

}  // namespace paceline::ISA::rows
