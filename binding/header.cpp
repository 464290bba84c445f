// A GGUF file's header, as ggml reads it.
#include "binding.h"
#include "ggml-cpp.h"

namespace paceline::binding {
namespace {

template <class T> nb::object number_at(const void * numbers, size_t index) {
    return nb::cast(static_cast<const T *>(numbers)[index]);
}

nb::object number_at(gguf_type type, const void * numbers, size_t index) {
    switch (type) {
        case GGUF_TYPE_UINT8: return number_at<uint8_t>(numbers, index);
        case GGUF_TYPE_INT8: return number_at<int8_t>(numbers, index);
        case GGUF_TYPE_UINT16: return number_at<uint16_t>(numbers, index);
        case GGUF_TYPE_INT16: return number_at<int16_t>(numbers, index);
        case GGUF_TYPE_UINT32: return number_at<uint32_t>(numbers, index);
        case GGUF_TYPE_INT32: return number_at<int32_t>(numbers, index);
        case GGUF_TYPE_UINT64: return number_at<uint64_t>(numbers, index);
        case GGUF_TYPE_INT64: return number_at<int64_t>(numbers, index);
        case GGUF_TYPE_FLOAT32: return number_at<float>(numbers, index);
        case GGUF_TYPE_FLOAT64: return number_at<double>(numbers, index);
        default: return nb::cast(static_cast<const int8_t *>(numbers)[index] != 0);
    }
}

nb::object value_at(const gguf_context * file, int64_t key, bool is_listed) {
    const gguf_type type = gguf_get_kv_type(file, key);
    if (type == GGUF_TYPE_STRING) return text_of(gguf_get_val_str(file, key));
    if (type != GGUF_TYPE_ARRAY) return number_at(type, gguf_get_val_data(file, key), 0);
    if (!is_listed) return nb::cast(gguf_get_arr_n(file, key));
    nb::list numbers;
    const gguf_type item_type = gguf_get_arr_type(file, key);
    for (size_t i = 0; item_type != GGUF_TYPE_STRING && i < gguf_get_arr_n(file, key); i++)
        numbers.append(nb::int_(number_at(item_type, gguf_get_arr_data(file, key), i)));
    return nb::tuple(numbers);
}

using TensorEntry = std::tuple<nb::str, int, std::vector<int64_t>, size_t, size_t>;
using Values = nb::typed<nb::dict, nb::str, nb::any>;

std::optional<std::pair<Values, std::vector<TensorEntry>>> read_header(const Path & path,
                                                                       const std::string & listed) {
    const gguf_context_ptr owned(
        without_gil([&] { return gguf_init_from_file(path.string().c_str(), {true, nullptr}); }));
    const gguf_context * file = owned.get();
    if (!file) return std::nullopt;
    Values values;
    for (int64_t i = 0; i < gguf_get_n_kv(file); i++) {
        const std::string_view key = gguf_get_key(file, i);
        values[text_of(key)] = value_at(file, i, key.ends_with(listed));
    }
    std::vector<TensorEntry> tensors;
    for (int64_t i = 0; i < gguf_get_n_tensors(file); i++) {
        const int64_t * shape = gguf_get_tensor_ne(file, i);
        tensors.emplace_back(text_of(gguf_get_tensor_name(file, i)), gguf_get_tensor_type(file, i),
                             std::vector(shape, shape + GGML_MAX_DIMS), gguf_get_tensor_size(file, i),
                             gguf_get_data_offset(file) + gguf_get_tensor_offset(file, i));
    }
    return std::pair(values, tensors);
}

}  // namespace

void add_header(nb::module_ & module) {
    module.def(
        "read_header", read_header, "path"_a, "listed"_a,
        "Returns the values, and each tensor's name, type, shape, size and start. An array appears as its "
        "length, unless its key ends with `listed`.");
}

}  // namespace paceline::binding
