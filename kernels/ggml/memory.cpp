// libllama reports a context's memory use as a C++ map, which Python cannot read.
#include <cstddef>
#include <map>

namespace {
struct Use {
    size_t weights, cache, compute;
};
using Breakdown = std::map<void *, Use>;  // The key is the buffer type.
}  // namespace

// Calls `take` for each buffer type. `breakdown` is llama_get_memory_breakdown.
extern "C" __attribute__((visibility("default"))) void paceline_memory(void * breakdown, const void * context,
                                                                       void (*take)(void *, size_t, size_t,
                                                                                    size_t)) {
    for (const auto & [type, use] : reinterpret_cast<Breakdown (*)(const void *)>(breakdown)(context)) {
        take(type, use.weights, use.cache, use.compute);
    }
}
