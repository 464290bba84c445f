// All that our CUDA kernels ask of the hardware. tests/kernels/cuda_on_host.h gives the same names on a CPU.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#define DEVICE __device__ __forceinline__
#define HOST_TOO __host__ __device__
#define UNROLL _Pragma("unroll")

namespace paceline::cuda {

using Halves = uint32_t;  // two floats of 16 bits, the first in the low bits

DEVICE __half2 as_half2(Halves pair) { return *reinterpret_cast<__half2 *>(&pair); }
DEVICE Halves as_halves(__half2 pair) { return *reinterpret_cast<Halves *>(&pair); }

DEVICE Halves halves_of(float first, float second) { return as_halves(__floats2half2_rn(first, second)); }
DEVICE float first_of(Halves pair) { return __low2float(as_half2(pair)); }
DEVICE float second_of(Halves pair) { return __high2float(as_half2(pair)); }
DEVICE Halves difference(Halves a, Halves b) { return as_halves(__hsub2(as_half2(a), as_half2(b))); }
DEVICE Halves product(Halves a, Halves b) { return as_halves(__hmul2(as_half2(a), as_half2(b))); }

// Each hex digit of `picks` names the result's byte at its place: 0 to 3 are a's, and 4 to 7 are b's.
DEVICE uint32_t pick_bytes(uint32_t a, uint32_t b, uint32_t picks) { return __byte_perm(a, b, picks); }

DEVICE int thread_index() { return threadIdx.x; }
DEVICE void wait_for_warp() { __syncwarp(); }
DEVICE void wait_for_block() { __syncthreads(); }
DEVICE bool any_in_block(bool is_so) { return __syncthreads_or(is_so); }
template <class Value> DEVICE Value from_lane(Value own, int lane) { return __shfl_sync(~0u, own, lane); }

// A warp adds a 16 x 16 matrix times a 16 x 8 one to `sums`. Lane 4g + t holds these (row, column):
//   a: (g, 2t..), (g + 8, 2t..), (g, 2t + 8..), (g + 8, 2t + 8..)    b: (2t.., g), (2t + 8.., g)
//   sums: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
DEVICE void multiply_add(float (&sums)[4], const Halves (&a)[4], Halves b0, Halves b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#elif __CUDA_ARCH__ >= 750
    UNROLL
    for (int part = 0; part < 2; part++) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[2 * part]), "r"(a[2 * part + 1]), "r"(part ? b1 : b0));
    }
#else
    __trap();  // The hook declines such a card.
#endif
}

// Starts to copy 8 or 16 aligned bytes into shared memory, or as many zeros unless `is_real`.
template <int BYTES> DEVICE void start_copy(void * to, const void * from, bool is_real) {
#if __CUDA_ARCH__ >= 800
    const uint32_t address = __cvta_generic_to_shared(to), n_real = is_real ? BYTES : 0;
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(n_real));
    else asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(address), "l"(from), "r"(n_real));
#else
    using Piece = std::conditional_t<BYTES == 16, uint4, uint2>;
    *static_cast<Piece *>(to) = is_real ? *static_cast<const Piece *>(from) : Piece{};
#endif
}

// Makes one batch of the copies that this thread has started since the last.
DEVICE void close_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

DEVICE void finish_all_copies_but_last_batch() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group 1;" ::: "memory");
#endif
}

}  // namespace paceline::cuda
