// Which of the compiled instruction sets this CPU can run.
#include <vector>

#include "kernels.h"

namespace paceline {

#define DECLARE_KERNELS(isa)                         \
    namespace isa {                                  \
    extern const MatMulKernel matmul;                \
    extern const AttentionKernel attention;          \
    }

DECLARE_KERNELS(avx2)
DECLARE_KERNELS(avx512vnni)

// A build that emulates an instruction set in portable code overrides this.
#ifndef CPU_HAS
#define CPU_HAS(feature) __builtin_cpu_supports(feature)
#endif

static std::vector<Kernels> detect() {
    std::vector<Kernels> found;
#ifdef HAVE_avx512vnni
    if (CPU_HAS("avx512vnni") && CPU_HAS("avx512bw") && CPU_HAS("avx512dq") && CPU_HAS("avx512vl")) {
        found.push_back({"avx512vnni", &avx512vnni::matmul, &avx512vnni::attention});
    }
#endif
#ifdef HAVE_avx2
    // Every CPU with these two also has F16C, which older compilers cannot ask about.
    if (CPU_HAS("avx2") && CPU_HAS("fma")) found.push_back({"avx2", &avx2::matmul, &avx2::attention});
#endif
    return found;
}

const Kernels * usable_kernels(int index) {
    static const std::vector<Kernels> usable = detect();
    return size_t(index) < usable.size() ? &usable[index] : nullptr;
}

}  // namespace paceline
