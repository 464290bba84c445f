// A context: its parameters, its cache, and the rows that its passes give.
#include "binding.h"
#include "ggml/replay/cells.h"

namespace paceline::binding {
namespace {

using Context = llama_context;
using Cache = llama_memory_i;
using Rows = std::optional<Array<float>>;

// core/settings.py has these numbers, which saved slots and GGUF files hold too.
static_assert(LLAMA_ROPE_SCALING_TYPE_NONE == 0 && LLAMA_ROPE_SCALING_TYPE_LINEAR == 1 &&
              LLAMA_ROPE_SCALING_TYPE_YARN == 2);
static_assert(LLAMA_POOLING_TYPE_NONE == 0 && LLAMA_POOLING_TYPE_MEAN == 1 && LLAMA_POOLING_TYPE_CLS == 2 &&
              LLAMA_POOLING_TYPE_LAST == 3 && LLAMA_POOLING_TYPE_RANK == 4);

struct ContextParams : llama_context_params {
    std::string flash = "auto";
    int key_type = type_k, value_type = type_v, rope_scaling = rope_scaling_type, pooling = pooling_type;
    bool is_head = false;
    std::optional<Context *> target;
    std::optional<nb::callable> at_operation;  // If it is set, this object must outlive the context.

    ContextParams() : llama_context_params(llama_context_default_params()) {}

    std::optional<Context *> new_context(llama_model * model) {
        flash_attn_type = flash_attention(flash), type_k = ggml_type(key_type),
        type_v = ggml_type(value_type);
        rope_scaling_type = llama_rope_scaling_type(rope_scaling),
        pooling_type = static_cast<enum llama_pooling_type>(pooling);
        ctx_type = is_head ? LLAMA_CONTEXT_TYPE_MTP : LLAMA_CONTEXT_TYPE_DEFAULT;
        ctx_other = target.value_or(nullptr), no_perf = true;
        if (at_operation) cb_eval = report_operation, cb_eval_user_data = &*at_operation;
        return maybe(llama_init_from_model(model, *this));
    }

    static bool report_operation(ggml_tensor * op, bool is_asking, void * function) {
        nb::gil_scoped_acquire acquired;
        return nb::cast<bool>((*static_cast<nb::callable *>(function))(ggml_op_desc(op), is_asking));
    }
};

// Contexts share a pool, so that a target's idle threads do not spin while its head computes.
void attach_thread_pool(Context * context, int n_threads, uint32_t polling) {
    static std::map<int, ggml_threadpool *> pools;
    if (!pools.contains(n_threads)) {
        ggml_threadpool_params params = ggml_threadpool_params_default(n_threads);
        params.poll = polling;
        pools[n_threads] =
            from_back_end<decltype(ggml_threadpool_new)>("CPU", "ggml_threadpool_new")(&params);
    }
    llama_attach_threadpool(context, pools[n_threads], pools[n_threads]);
}

// Makes a method that gives one of libllama's buffers as an array, which is valid until the next pass.
template <class... Which> auto rows_from(float * (*get)(Context *, Which...)) {
    return [=](Context * context, size_t n_rows, size_t width, Which... which) -> Rows {
        float * values = without_gil([&] { return get(context, which...); });
        return values ? Rows(Array<float>(values, {n_rows, width})) : std::nullopt;
    };
}

// Makes a method that copies a slot's state to or from a bytearray, and returns whether it could.
template <class Byte>
auto state_mover(size_t (*move)(Context *, Byte *, size_t, llama_seq_id, llama_state_seq_flags)) {
    return [=](Context * context, nb::bytearray state, llama_seq_id slot, llama_state_seq_flags flags) {
        const auto [bytes, size] = std::pair(static_cast<Byte *>(state.data()), state.size());
        nb::gil_scoped_release released;
        return move(context, bytes, size, slot, flags) != 0;
    };
}

auto memory_of(Context * context) {
    std::vector<std::tuple<ggml_backend_buffer_type_t, size_t, size_t, size_t>> uses;
    for (const auto & [type, use] : llama_get_memory_breakdown(context))
        uses.emplace_back(type, use.model, use.context, use.compute);
    return uses;
}

}  // namespace

void add_context(nb::module_ & module) {
    module.attr("STATE_FLEETING") = LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY;

    borrowed_class<Cache>(module, "Cache")
        .def_prop_ro("can_shift", llama_memory_can_shift)
        .def("first_position", llama_memory_seq_pos_min)
        .def("last_position", llama_memory_seq_pos_max)
        .def("remove", llama_memory_seq_rm, "slot"_a, "start"_a, "stop"_a, WithoutGil())
        .def("shift", llama_memory_seq_add, "slot"_a, "start"_a, "stop"_a, "by"_a)
        .def(
            "memory",
            [](Cache * of) {
                const auto sizes = of->memory_breakdown();
                return std::vector<std::pair<ggml_backend_buffer_type_t, size_t>>(sizes.begin(), sizes.end());
            },
            BORROWED);

    borrowed_class<Context>(module, "Context")
        .def_prop_ro("n_cells", llama_n_ctx)
        .def_prop_ro("slot_cells", llama_n_ctx_seq)
        .def_prop_ro("n_snapshots", llama_n_rs_seq)
        .def_prop_ro("batch_size", llama_n_batch)
        .def_prop_ro("pass_size", llama_n_ubatch)
        .def_prop_ro("is_causal", llama_get_causal_attn)
        .def_prop_ro("uses_targets_cache", [](Context * of) { return llama_get_ctx_other(of) != nullptr; })
        .def_prop_ro("can_read_device_layers", llama_supports_embd_row)
        .def_prop_ro("n_graphs_reused", [](Context * of) { return llama_perf_context(of).n_reused; })
        .def(
            "cache", [](Context * of) { return maybe(llama_get_memory(of)); }, BORROWED)
        .def(
            "recurrent_cache", [](Context * of) { return maybe<Cache>(recurrent_cache_of(of)); }, BORROWED)
        .def("memory", memory_of, BORROWED,
             "Returns each buffer type, with the bytes of weights, cache and buffers.")
        .def("attach_thread_pool", attach_thread_pool)
        .def("plan_memory", &llama_context::sched_reserve, WithoutGil(),
             "Does now what the next pass would do if the graphs have changed.")
        .def("set_causal", llama_set_causal_attn)
        .def("select_head", llama_set_nextn_layer_offset)
        .def(
            "set_adapters",
            [](Context * of, const std::vector<Adapter> & adapters, std::vector<float> scales) {
                std::vector<llama_adapter_lora *> handles;
                for (const Adapter & adapter : adapters) handles.push_back(adapter.handle);
                return llama_set_adapters_lora(of, handles.data(), scales.size(), scales.data()) == 0;
            },
            WithoutGil())
        .def("wait", llama_synchronize, WithoutGil())
        .def(
            "rebuild_graphs",
            [](Context * of, int n_slots, int n_outputs, const char * name) {
                ggml_cgraph * graph = llama_graph_reserve(of, llama_n_ubatch(of), n_slots, n_outputs);
                return maybe(graph && *name ? ggml_graph_get_tensor(graph, name) : nullptr);
            },
            BORROWED, WithoutGil(),
            "Returns the tensor of that name in the largest pass's graph, which is not run.")
        .def("close", llama_free, WithoutGil())

        .def("state_bytes", llama_state_seq_get_size_ext, WithoutGil())
        .def("save_state", state_mover(llama_state_seq_get_data_ext))
        .def("restore_state", state_mover(llama_state_seq_set_data_ext))

        .def("logits", rows_from(llama_get_logits), BORROWED)
        .def("hidden_rows", rows_from(llama_get_embeddings_nextn), BORROWED)
        .def("layer_inputs", rows_from(llama_get_embeddings_layer_inp), BORROWED)
        .def("embeddings", rows_from(llama_get_embeddings), BORROWED)
        .def("pooled_embedding", rows_from(llama_get_embeddings_seq), BORROWED)
        .def("expose_hidden_rows", llama_set_embeddings_nextn, "is_on"_a, "of_outputs_only"_a, WithoutGil())
        .def("expose_layer", llama_set_embeddings_layer_inp, WithoutGil())
        .def("leave_rows_on_device", llama_set_embeddings_nextn_dev, WithoutGil())
        .def("leave_layers_on_device", llama_set_embeddings_layer_inp_dev, WithoutGil())
        .def("take_device_rows_from", llama_set_ctx_state_src, WithoutGil())
        .def("read_device_rows",
             [](Context * of, int64_t first, Array<float> into) {
                 return without_gil(
                     [&] { return llama_get_embeddings_nextn_rows(of, first, into.shape(0), into.data()); });
             })
        .def("write_device_row", [](Context * of, int64_t index, Array<const float> row) {
            return without_gil([&] { return llama_set_embeddings_nextn_rows(of, index, 1, row.data()); });
        });

    // The fields that are libllama's own keep its names.
#define FIELD(name) def_rw(#name, &ContextParams::name)
    // clang-format off
    nb::class_<ContextParams>(module, "ContextParams")
        .def(nb::init<>())
        .FIELD(n_ctx).FIELD(n_batch).FIELD(n_ubatch).FIELD(n_seq_max).FIELD(n_rs_seq).FIELD(n_outputs_max)
        .FIELD(n_threads).FIELD(n_threads_batch).FIELD(kv_unified).FIELD(swa_full)
        .FIELD(offload_kqv).FIELD(op_offload).FIELD(moe_cache_size).FIELD(moe_cache_cpu_share).FIELD(embeddings)
        .FIELD(rope_freq_base).FIELD(rope_freq_scale).FIELD(yarn_ext_factor).FIELD(yarn_attn_factor)
        .FIELD(yarn_beta_fast).FIELD(yarn_beta_slow).FIELD(yarn_orig_ctx)
        .FIELD(key_type).FIELD(value_type).FIELD(pooling).FIELD(is_head).FIELD(target).FIELD(at_operation)
        .def_rw("rope_scaling_type", &ContextParams::rope_scaling)
        .def_rw("flash_attention", &ContextParams::flash)
        .def("new_context", &ContextParams::new_context, BORROWED, WithoutGil());
    // clang-format on
}

}  // namespace paceline::binding
