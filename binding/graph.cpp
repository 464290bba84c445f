// Tensors on any device, and small graphs of them for checking kernels.
#include "binding.h"
#include "ggml-cpp.h"
#include "ggml/adapter.h"

namespace paceline::binding {
namespace {

void copy_row(Tensor * from, int64_t from_row, Tensor * to, int64_t to_row, int64_t width) {
    const ggml_context_ptr arena(ggml_init({2 * ggml_tensor_overhead(), nullptr, true}));
    const auto row_of = [&](Tensor * tensor, int64_t row) {
        Tensor * view = ggml_view_1d(arena.get(), tensor, width, row * width * sizeof(float));
        ggml_backend_view_init(view);
        return view;
    };
    ggml_backend_tensor_copy(row_of(from, from_row), row_of(to, to_row));
}

std::optional<ggml_backend_buffer_type_t> last_weights_buffers(Tensor * result) {
    for (Tensor * op = result; op; op = op->src[0]) {
        if (op->op != GGML_OP_MUL_MAT) continue;
        const Tensor * weights = root_of(op->src[0]);
        return maybe(weights->buffer ? weights->buffer->buft : nullptr);
    }
    return std::nullopt;
}

class Graph {
public:
    ggml_context_ptr arena{ggml_init({1 << 20, nullptr, true})};

    explicit Graph(ggml_backend_dev_t device) : device(device) {}

    Tensor * tensor(int type, const std::vector<int64_t> & shape, Array<const uint8_t> data,
                    std::optional<ggml_backend_buffer_type_t> buffer_type) {
        Tensor * made = ggml_new_tensor(arena.get(), ggml_type(type), shape.size(), shape.data());
        allocate(made, buffer_type.value_or(ggml_backend_dev_buffer_type(device)));
        ggml_backend_tensor_set(made, data.data(), 0, data.size());
        return made;
    }

    void prepare(Tensor * result, int n_threads) {
        // A copy's result already has its destination's memory.
        if (!result->data) allocate(result, ggml_backend_dev_buffer_type(device));
        back_end.reset(ggml_backend_dev_init(device, nullptr));
        void * set = ggml_backend_reg_get_proc_address(device->reg, "ggml_backend_set_n_threads");
        if (set) reinterpret_cast<ggml_backend_set_n_threads_t>(set)(back_end.get(), n_threads);
        ggml_build_forward_expand(graph = ggml_new_graph(arena.get()), result);
    }

    bool run() { return ggml_backend_graph_compute(back_end.get(), graph) == GGML_STATUS_SUCCESS; }
    void close() { back_end.reset(), buffers.clear(), arena.reset(); }

private:
    const ggml_backend_dev_t device;
    std::vector<ggml_backend_buffer_ptr> buffers;
    ggml_backend_ptr back_end;
    ggml_cgraph * graph = nullptr;

    void allocate(Tensor * tensor, ggml_backend_buffer_type_t type) {
        auto * buffer = ggml_backend_buft_alloc_buffer(type, ggml_backend_buft_get_alloc_size(type, tensor));
        if (!buffer) throw std::bad_alloc();
        buffers.emplace_back(buffer);
        ggml_backend_tensor_alloc(buffer, tensor, ggml_backend_buffer_get_base(buffer));
    }
};

// Makes one of ggml's operations a method of `Graph`.
template <class... Operands> auto in_graph(Tensor * (*operation)(ggml_context *, Operands...)) {
    return [=](Graph & graph, Operands... operands) { return operation(graph.arena.get(), operands...); };
}

}  // namespace

void add_graph(nb::module_ & module) {
    borrowed_class<Tensor>(module, "Tensor")
        .def_prop_ro("n_rows", ggml_nrows)
        .def_prop_ro("n_elements", ggml_nelements)
        .def_prop_ro("element_bytes", ggml_element_size)
        .def("read",
             [](Tensor * from, nb::ndarray<nb::numpy, nb::c_contig> into, size_t offset) {
                 without_gil([&] { ggml_backend_tensor_get(from, into.data(), offset, into.nbytes()); });
             })
        .def("copy_row", copy_row, WithoutGil(),
             "Within one device, the floats do not pass through the host.")
        .def("last_weights_buffers", last_weights_buffers, BORROWED,
             "Returns the buffer type of the weights in the last product that leads to this tensor.")
        .def("add_sinks", ggml_flash_attn_ext_add_sinks);

    module.def(
        "block_of",
        [](int type) { return std::pair(ggml_blck_size(ggml_type(type)), ggml_type_size(ggml_type(type))); },
        "Returns a format's weights and bytes in a block.");
    module.def("decode", [](int type, Array<const uint8_t> blocks, Array<float> values) {
        ggml_get_type_traits(ggml_type(type))->to_float(blocks.data(), values.data(), values.size());
    });
    module.def("encode", [](int type, Array<const float> values, Array<uint8_t> blocks, int64_t row_length) {
        const std::vector<float> importance(row_length, 1);
        without_gil([&] {
            ggml_quantize_chunk(ggml_type(type), values.data(), blocks.data(), 0, values.size() / row_length,
                                row_length, importance.data());
        });
    });

    nb::class_<Graph>(module, "Graph")
        .def(nb::init<ggml_backend_dev_t>())
        .def("tensor", &Graph::tensor, "type"_a, "shape"_a, "data"_a, "buffers"_a.none(), BORROWED)
        .def("prepare", &Graph::prepare, WithoutGil())
        .def("run", &Graph::run, WithoutGil())
        .def("close", &Graph::close, WithoutGil())
        .def("flash_attn_ext", in_graph(ggml_flash_attn_ext), "queries"_a, "keys"_a, "values"_a,
             "mask"_a.none(), "scale"_a, "alibi"_a, "soft_cap"_a, BORROWED)
        .def("gated_delta_net", in_graph(ggml_gated_delta_net), BORROWED)
        .def("mul_mat", in_graph(ggml_mul_mat), BORROWED)
        .def("mul_mat_id", in_graph(ggml_mul_mat_id), BORROWED)
        .def("mul", in_graph(ggml_mul), BORROWED)
        .def("sigmoid", in_graph(ggml_sigmoid), BORROWED)
        .def("gelu", in_graph(ggml_gelu), BORROWED)
        .def("cpy", in_graph(ggml_cpy), BORROWED)
        .def("get_rows", in_graph(ggml_get_rows), BORROWED)
        .def("set_rows", in_graph(ggml_set_rows), BORROWED);
}

}  // namespace paceline::binding
