// Loading weights, and LoRA adapters.
#include <nanobind/stl/variant.h>

#include "binding.h"

namespace paceline::binding {
namespace {

using Value = std::variant<bool, int64_t, double, std::string>;

llama_model_kv_override override_of(const std::string & key, const Value & value) {
    llama_model_kv_override entry = {};
    key.copy(entry.key, sizeof entry.key - 1);
    if (auto * truth = std::get_if<bool>(&value))
        entry.tag = LLAMA_KV_OVERRIDE_TYPE_BOOL, entry.val_bool = *truth;
    if (auto * whole = std::get_if<int64_t>(&value))
        entry.tag = LLAMA_KV_OVERRIDE_TYPE_INT, entry.val_i64 = *whole;
    if (auto * real = std::get_if<double>(&value))
        entry.tag = LLAMA_KV_OVERRIDE_TYPE_FLOAT, entry.val_f64 = *real;
    if (auto * text = std::get_if<std::string>(&value))
        entry.tag = LLAMA_KV_OVERRIDE_TYPE_STR, text->copy(entry.val_str, sizeof entry.val_str - 1);
    return entry;
}

// libllama keeps pointers into this, so it must outlive the model that it loads.
struct ModelParams : llama_model_params {
    std::string load = "auto", lazy = "auto", split = "layer";
    std::vector<std::pair<std::string, Value>> metadata;
    std::vector<std::pair<std::string, ggml_backend_buffer_type_t>> tensor_overrides;
    std::vector<float> shares;
    std::optional<std::vector<ggml_backend_dev_t>> gpus;

    ModelParams() : llama_model_params(llama_model_default_params()) {}

    std::optional<llama_model *> load_model(const Path & path, const nb::callable & on_progress) {
        load_mode = llama_load_mode_from_str(load.c_str());
        lazy_mode = named<llama_lazy_mode>(
            lazy, {{"off", LLAMA_LAZY_MODE_OFF}, {"auto", LLAMA_LAZY_MODE_AUTO}, {"on", LLAMA_LAZY_MODE_ON}});
        split_mode = named<llama_split_mode>(split, {{"none", LLAMA_SPLIT_MODE_NONE},
                                                     {"layer", LLAMA_SPLIT_MODE_LAYER},
                                                     {"row", LLAMA_SPLIT_MODE_ROW},
                                                     {"tensor", LLAMA_SPLIT_MODE_TENSOR}});
        // Each array ends with an empty entry.
        for (const auto & [key, value] : metadata) metadata_array.push_back(override_of(key, value));
        metadata_array.emplace_back(), kv_overrides = metadata_array.data();
        for (const auto & [pattern, buffers] : tensor_overrides)
            override_array.push_back({pattern.c_str(), buffers});
        if (!override_array.empty())
            override_array.emplace_back(), tensor_buft_overrides = override_array.data();
        if (gpus) gpus->push_back(nullptr), devices = gpus->data();
        shares.resize(llama_max_devices()), tensor_split = shares.data();
        progress_callback_user_data = const_cast<nb::callable *>(&on_progress);
        progress_callback = [](float share, void * function) {
            return call_back(*static_cast<nb::callable *>(function), share), true;
        };
        return maybe(without_gil([&] { return llama_model_load_from_file(path.string().c_str(), *this); }));
    }

private:
    std::vector<llama_model_kv_override> metadata_array;
    std::vector<llama_model_tensor_buft_override> override_array;
};

}  // namespace

void add_model(nb::module_ & module) {
    using Model = llama_model;
    nb::class_<Adapter>(module, "Adapter").def_prop_ro("n_invocation_tokens", [](Adapter & of) {
        return llama_adapter_get_alora_n_invocation_tokens(of.handle);
    });

    borrowed_class<Model>(module, "Model")
        .def_prop_ro("size_bytes", llama_model_size)
        .def_prop_ro("n_parameters", llama_model_n_params)
        .def_prop_ro("file_type", [](Model * of) { return llama_ftype_name(llama_model_ftype(of)); })
        .def_prop_ro("input_width", llama_model_n_embd_inp)
        .def_prop_ro("layer_width", llama_model_n_embd)
        .def_prop_ro("output_width", llama_model_n_embd_out)
        .def_prop_ro("n_layers", llama_model_n_layer)
        .def_prop_ro("n_heads", llama_model_n_layer_nextn)
        .def_prop_ro("n_experts", llama_model_n_expert)
        .def_prop_ro("trained_context", llama_model_n_ctx_train)
        .def_prop_ro("sliding_window", llama_model_n_swa)
        .def_prop_ro("is_recurrent", llama_model_is_recurrent)
        .def_prop_ro("is_hybrid", llama_model_is_hybrid)
        .def_prop_ro("is_diffusion", llama_model_is_diffusion)
        .def_prop_ro("has_encoder", llama_model_has_encoder)
        .def("vocabulary", llama_model_get_vocab, BORROWED)
        .def(
            "devices",
            [](Model * of) {
                std::vector<ggml_backend_dev_t> all;
                for (int i = 0; i < llama_model_n_devices(of); i++)
                    all.push_back(llama_model_get_device(of, i));
                return all;
            },
            BORROWED)
        .def("value",
             [](Model * of, const char * key) {
                 char text[64] = {};
                 llama_model_meta_val_str(of, key, text, sizeof text);
                 return text_of(text);
             })
        .def(
            "load_adapter",
            [](Model * of, const Path & path) {
                auto * handle = llama_adapter_lora_init(of, path.string().c_str());
                return handle ? std::optional(Adapter{handle}) : std::nullopt;
            },
            WithoutGil())
        .def("close", llama_model_free, WithoutGil());

    nb::class_<ModelParams>(module, "ModelParams")
        .def(nb::init<>())
        .def_rw("vocabulary_only", &ModelParams::vocab_only)
        .def_rw("with_head", &ModelParams::load_mtp)
        .def_rw("is_dry_run", &ModelParams::no_alloc)
        .def_rw("check_tensors", &ModelParams::check_tensors)
        .def_rw("repack", &ModelParams::use_extra_bufts)
        .def_rw("never_pins", &ModelParams::no_host)
        .def_rw("main_gpu", &ModelParams::main_gpu)
        .def_rw("gpu_layers", &ModelParams::n_gpu_layers)
        .def_rw("load_mode", &ModelParams::load)
        .def_rw("lazy_mode", &ModelParams::lazy)
        .def_rw("split_mode", &ModelParams::split)
        .def_rw("metadata", &ModelParams::metadata)
        .def_rw("tensor_overrides", &ModelParams::tensor_overrides)
        .def_rw("tensor_split", &ModelParams::shares)
        .def_rw("gpus", &ModelParams::gpus)
        .def("load", &ModelParams::load_model, BORROWED,
             "Call it once, and keep this object until the model is closed.");

    module.attr("MOST_DEVICES") = llama_max_devices();
    module.def(
        "write_as_floats",
        [](const Path & from, const Path & to) {
            llama_model_quantize_params params = llama_model_quantize_default_params();
            params.ftype = LLAMA_FTYPE_ALL_F32, params.allow_requantize = true;
            return llama_model_quantize(from.string().c_str(), to.string().c_str(), &params) == 0;
        },
        WithoutGil());
}

}  // namespace paceline::binding
