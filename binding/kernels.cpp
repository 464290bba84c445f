// The flat kernels' switches, and the editors of graphs.
#include "binding.h"
#include "ggml/hook.h"
#include "ggml/pruner.h"
#include "ggml/replay/fused.h"
#include "ggml/replay/stock.h"
#include "ggml/shortlist.h"
#include "ggml/window_order.h"
#include "host/host.h"

namespace paceline::binding {

void add_kernels(nb::module_ & module) {
    module.def(
        "install_kernels", [] { return install_kernels(*from_back_end<CpuHook>("CPU", CpuHook::NAME)); },
        BORROWED);
    module.def(
        "instruction_sets",
        [] {
            std::vector<const char *> names;
            while (const Kernels * found = usable_kernels(names.size())) names.push_back(found->isa);
            return names;
        },
        "Returns those that this CPU can run, fastest first.");
    module.def("select_kernels", select_kernels);
    module.def("pack_on", [](int n_threads) { n_loading_threads = n_threads; });
    module.def("reset_copies", reset_copies);
    module.def("n_bytes_copied", n_bytes_copied);
    module.def("n_declined", count_declined);
    module.def(
        "packed_bytes",
        [](int type, int64_t length, int64_t n_rows) -> size_t {
            if (!kernels || kernels->matmul->placement(Format(type), length) != Placement::BEST_PACKED)
                return 0;
            return kernels->matmul->packed_bytes(Format(type), View::matrix(nullptr, length, n_rows, 0));
        },
        "Returns 0 for a matrix that is not packed.");
    module.def("read_through", [](Array<const uint8_t> memory) {
        return without_gil([&] { return read_through(memory.data(), memory.size()); });
    });

    nb::class_<Editor>(module, "Editor").def("close", &Editor::close, WithoutGil());
    nb::class_<Pruner, Editor>(module, "Pruner").def(nb::init<llama_context *>());
    nb::class_<WindowOrder, Editor>(module, "WindowOrder")
        .def(nb::init<llama_context *>())
        .def_ro("knows_the_graph", &WindowOrder::knows_the_graph);
    nb::class_<Replay, Editor>(module, "Replay")
        .def_ro("knows_the_graph", &Replay::knows_the_graph)
        .def("allocate", &Replay::allocate)
        .def("memory", &Replay::memory, BORROWED)
        .def("take_back", &Replay::take_back)
        .def("forget", &Replay::forget)
        .def("settle", &Replay::settle, WithoutGil());
    nb::class_<FusedReplay, Replay>(module, "FusedReplay").def(nb::init<llama_context *, int>());
    nb::class_<StockReplay, Replay>(module, "StockReplay").def(nb::init<llama_context *, int>());
    nb::class_<Shortlist, Editor>(module, "Shortlist")
        .def(nb::init<llama_context *, std::vector<int32_t>>())
        .def_rw("is_on", &Shortlist::is_on)
        .def_prop_ro("n_bytes", &Shortlist::n_bytes)
        .def_prop_ro("matrix_name", [](Shortlist & of) { return of.weights ? of.weights->name : ""; })
        .def(
            "sketch",
            [](Shortlist & of, std::optional<Array<const uint8_t>> rows) {
                without_gil([&] { of.sketch_leading_bands(rows ? rows->data() : nullptr); });
            },
            "rows"_a.none());
}

}  // namespace paceline::binding
