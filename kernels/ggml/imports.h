// The adapter calls these ggml functions.
#pragma once

#include <dlfcn.h>

#include <vector>

#include "ggml/abi.h"

namespace paceline {

// The functions are resolved through libllama's handle, because the wheel holds several copies of
// each library and only the copy that libllama loaded is in use.
inline struct Imports {
    std::vector<ggml::BufferType *> & (*extra_buffer_types)();
    ggml::BufferType * (*cpu_buffer_type)();
    ggml::Buffer * (*alloc_buffer)(ggml::BufferType *, size_t);
    ggml::BufferUsage (*buffer_usage)(ggml::Buffer *);
    void * (*cpu_registry)();
    void * (*registry_device)(void *, size_t);
    void (*barrier)(void *);
    const ggml::TypeTraits * (*type_traits)(ggml::Type);
    const ggml::BaseTypeTraits * (*base_traits)(ggml::Type);
    uint16_t (*to_half)(float);
    size_t (*row_bytes)(ggml::Type, int64_t length);

    bool resolve(void * library) {
        const auto find = [&]<class Function>(Function & function, const char * name) {
            return (function = reinterpret_cast<Function>(dlsym(library, name))) != nullptr;
        };
        return find(extra_buffer_types, "_Z39ggml_backend_cpu_get_extra_buffer_typesv") &&
               find(cpu_buffer_type, "ggml_backend_cpu_buffer_type") &&
               find(alloc_buffer, "ggml_backend_buft_alloc_buffer") &&
               find(buffer_usage, "ggml_backend_buffer_get_usage") &&
               find(cpu_registry, "ggml_backend_cpu_reg") &&
               find(registry_device, "ggml_backend_reg_dev_get") && find(barrier, "ggml_barrier") &&
               find(type_traits, "ggml_get_type_traits_cpu") && find(base_traits, "ggml_get_type_traits") &&
               find(to_half, "ggml_fp32_to_fp16") && find(row_bytes, "ggml_row_size");
    }
} imports;

}  // namespace paceline
