// This is what the parts of the binding share. The binding decides nothing: src/paceline/native has the policy.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "ggml-backend-impl.h"
#include "llama-context.h"
#include "llama-ext.h"
#include "llama-model.h"

namespace nb = nanobind;
using namespace nb::literals;

// These only look as if they could be copied.
template <> struct nb::detail::is_copy_constructible<llama_model> : std::false_type {};
template <> struct nb::detail::is_copy_constructible<llama_context> : std::false_type {};

namespace paceline::binding {

struct Adapter {
    llama_adapter_lora * handle;  // It is freed with its model.
};

using Path = std::filesystem::path;
template <class T> using Array = nb::ndarray<nb::numpy, T, nb::c_contig>;

// A call that may take long must let go of the GIL, or the worker's other threads would stall with it.
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// libllama owns what a pointer refers to. Whatever Python must free has a `close` method.
constexpr auto BORROWED = nb::rv_policy::reference;
template <class T> nb::class_<T> borrowed_class(nb::module_ & module, const char * name) {
    return nb::class_<T>(module, name, nb::never_destruct());
}

// Says to Python's types that a pointer may be None.
template <class T> std::optional<T *> maybe(T * pointer) {
    return pointer ? std::optional(pointer) : std::nullopt;
}

template <class Work> auto without_gil(Work && work) {
    nb::gil_scoped_release released;
    return work();
}

// Calls Python from any thread. An exception cannot pass through libllama, so it is printed.
inline void call_back(const nb::callable & function, auto &&... arguments) {
    if (!nb::is_alive()) return;
    nb::gil_scoped_acquire acquired;
    try {
        function(arguments...);
    } catch (nb::python_error & error) {
        error.discard_as_unraisable(function);
    }
}

// A file's text need not be valid UTF-8.
inline nb::str text_of(std::string_view bytes) {
    return nb::steal<nb::str>(PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "replace"));
}

// Returns the constant that one of the settings' words stands for.
template <class T> T named(const std::string & word, const std::map<std::string, T> & constants) {
    return constants.at(word);
}

inline llama_flash_attn_type flash_attention(const std::string & word) {
    return named<llama_flash_attn_type>(word, {{"auto", LLAMA_FLASH_ATTN_TYPE_AUTO},
                                               {"off", LLAMA_FLASH_ATTN_TYPE_DISABLED},
                                               {"on", LLAMA_FLASH_ATTN_TYPE_ENABLED}});
}

// Returns a function or a hook of a back end, or null if that is not loaded.
template <class T> T * from_back_end(const char * back_end, const char * name) {
    ggml_backend_reg_t registry = ggml_backend_reg_by_name(back_end);
    return registry ? reinterpret_cast<T *>(ggml_backend_reg_get_proc_address(registry, name)) : nullptr;
}

// Each adds the classes and functions of the file of its name. A type must be added before its first use.
void add_library(nb::module_ &), add_devices(nb::module_ &), add_header(nb::module_ &),
    add_graph(nb::module_ &), add_vocabulary(nb::module_ &), add_model(nb::module_ &),
    add_context(nb::module_ &), add_batch(nb::module_ &), add_outline(nb::module_ &),
    add_picks(nb::module_ &), add_sampling(nb::module_ &), add_kernels(nb::module_ &),
    add_projector(nb::module_ &);

}  // namespace paceline::binding
