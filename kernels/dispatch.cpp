// This file detects which of the compiled instruction sets the CPU can run.
#include <vector>

#include "kernels.h"

#if defined(HAVE_amx)
#include <sys/syscall.h>
#include <unistd.h>
#endif
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace paceline {

#define DECLARE_KERNELS(isa)                     \
    namespace isa {                              \
    extern const MatMulKernel matmul;            \
    extern const AttentionKernel attention;      \
    extern const Kernel<Activation> activation;  \
    extern const Kernel<DeltaNet> delta_net;     \
    extern const Kernel<DeltaLayer> delta_layer; \
    }

DECLARE_KERNELS(avx2)
DECLARE_KERNELS(avxvnni)
DECLARE_KERNELS(avx512)
DECLARE_KERNELS(avx512vnni)
DECLARE_KERNELS(amx)
DECLARE_KERNELS(neon)
DECLARE_KERNELS(i8mm)

#define KERNELS(isa) \
    {#isa, &isa::matmul, &isa::attention, &isa::activation, &isa::delta_net, &isa::delta_layer}
#define CPU_HAS(feature) __builtin_cpu_supports(feature)

#ifdef HAVE_amx
// Linux lets a process use the matrix unit only once it has asked.
static bool may_use_matrix_unit() {
    constexpr int REQUEST_PERMISSION = 0x1023, TILE_DATA = 18, AMX_INT8 = 1 << 25;
    unsigned features, unused;
    return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) && features & AMX_INT8 &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif

// Older compilers' __builtin_cpu_supports knows neither F16C nor AVX-VNNI. F16C needs no check,
// because every CPU with AVX2 and FMA has it. AVX-VNNI is read from CPUID directly.
static std::vector<Kernels> detect() {
    std::vector<Kernels> found;
#ifdef HAVE_amx
    if (CPU_HAS("avx512vnni") && may_use_matrix_unit()) found.push_back(KERNELS(amx));
#endif
#ifdef HAVE_avx512vnni
    if (CPU_HAS("avx512vnni") && CPU_HAS("avx512bw") && CPU_HAS("avx512dq") && CPU_HAS("avx512vl"))
        found.push_back(KERNELS(avx512vnni));
#endif
#ifdef HAVE_avx512
    if (CPU_HAS("avx512bw") && CPU_HAS("avx512dq") && CPU_HAS("avx512vl")) found.push_back(KERNELS(avx512));
#endif
#ifdef HAVE_avxvnni
    unsigned features, unused;
    if (CPU_HAS("avx2") && __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features & 1 << 4)
        found.push_back(KERNELS(avxvnni));
#endif
#ifdef HAVE_avx2
    if (CPU_HAS("avx2") && CPU_HAS("fma")) found.push_back(KERNELS(avx2));
#endif
#ifdef HAVE_i8mm
    if (getauxval(AT_HWCAP2) & HWCAP2_I8MM) found.push_back(KERNELS(i8mm));
#endif
#if defined(HAVE_neon) && defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) found.push_back(KERNELS(neon));
#elif defined(HAVE_neon) && defined(__APPLE__)
    found.push_back(KERNELS(neon));
#endif
    return found;
}

const Kernels * usable_kernels(int index) {
    static const std::vector<Kernels> usable = detect();
    return size_t(index) < usable.size() ? &usable[index] : nullptr;
}

}  // namespace paceline
