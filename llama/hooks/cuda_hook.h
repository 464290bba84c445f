// This is how our attention on CUDA is switched on. See cuda.cmake.
#pragma once

#include <cstdint>

namespace paceline {

struct CudaHook {
    static constexpr char NAME[] = "paceline_cuda_hook";

    // Returns whether it is now on: a card needs Turing's matrix units. A graph that CUDA has recorded does not change.
    bool (*use_attention)(int device, bool wanted);
    int64_t (*n_taken)();  // Counts the ops that it has launched or recorded.
};

}  // namespace paceline
