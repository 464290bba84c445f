// This is how our kernels in a GPU's back end are switched on. See cuda.cmake and vulkan.cmake.
#pragma once

#include <cstdint>

namespace paceline {

enum class GpuKernel { ATTENTION, PRODUCTS, EXPERT_PRODUCTS };

struct GpuHook {
    static constexpr char NAME[] = "paceline_gpu_hook";

    // Has a kernel take passes of up to so many rows on a card, which is none until then. A card may be unable to.
    // A graph that CUDA has recorded does not change.
    void (*use)(int card, GpuKernel, int most_rows);
    int64_t (*n_taken)();  // Counts the ops that our kernels have launched or recorded.
};

}  // namespace paceline
