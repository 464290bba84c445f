// libllama and libmtmd report their memory use as a C++ map, which Python cannot read.
#include <cstddef>
#include <map>

namespace {
struct Use {
    size_t weights, cache, compute;
};
using Breakdown = std::map<void *, Use>;  // The key is the buffer type.

// These have the layouts of libmtmd's `mtmd_context_params` and `mtmd_memory_usage`.
struct ProjectorParams {
    void * words[12];
};
struct ProjectorUse {
    std::map<void *, size_t> by_device;
    int most_tokens;
    bool is_non_causal;
};
}  // namespace

// Calls `take` for each buffer type. `breakdown` is llama_get_memory_breakdown.
extern "C" __attribute__((visibility("default"))) void paceline_memory(void * breakdown, const void * context,
                                                                       void (*take)(void *, size_t, size_t,
                                                                                    size_t)) {
    for (const auto & [type, use] : reinterpret_cast<Breakdown (*)(const void *)>(breakdown)(context)) {
        take(type, use.weights, use.cache, use.compute);
    }
}

// Calls `take` for each device. `measure` is mtmd_get_memory_usage. Returns the most tokens of an image that
// must be read in one pass, or 0 if none must.
extern "C" __attribute__((visibility("default"))) int paceline_projector_memory(
    void * measure, const char * path, const ProjectorParams * params, void (*take)(void *, size_t)) {
    const ProjectorUse use =
        reinterpret_cast<ProjectorUse (*)(const char *, ProjectorParams)>(measure)(path, *params);
    for (const auto & [device, size] : use.by_device) take(device, size);
    return use.is_non_causal && use.most_tokens > 0 ? use.most_tokens : 0;
}
