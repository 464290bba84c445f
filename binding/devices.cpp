// Devices, their kinds of memory, and the back ends' own functions.
#include "binding.h"
#include "ggml-rpc.h"
#include "hooks/gpu.h"

namespace paceline::binding {

void add_devices(nb::module_ & module) {
    using Device = ggml_backend_device;
    auto device = borrowed_class<Device>(module, "Device");

    borrowed_class<ggml_backend_buffer_type>(module, "BufferType")
        .def_prop_ro("name", ggml_backend_buft_name)
        .def_prop_ro("is_host", ggml_backend_buft_is_host)
        .def("device", [](ggml_backend_buffer_type * of) { return maybe(of->device); }, BORROWED);

    device.def_prop_ro("name", ggml_backend_dev_name)
        .def_prop_ro("description", [](Device * of) { return text_of(ggml_backend_dev_description(of)); })
        .def_prop_ro("is_gpu",
                     [](Device * of) {
                         const auto type = ggml_backend_dev_type(of);
                         return type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU;
                     })
        .def_prop_ro("is_cpu",
                     [](Device * of) { return ggml_backend_dev_type(of) == GGML_BACKEND_DEVICE_TYPE_CPU; })
        .def_prop_ro("is_accelerator",
                     [](Device * of) { return ggml_backend_dev_type(of) == GGML_BACKEND_DEVICE_TYPE_ACCEL; })
        .def("buffer_type", ggml_backend_dev_buffer_type, BORROWED, WithoutGil())
        .def(
            "free_and_total_bytes",
            [](Device * of) {
                std::pair<size_t, size_t> sizes;
                ggml_backend_dev_memory(of, &sizes.first, &sizes.second);
                return sizes;
            },
            WithoutGil());

    module.def(
        "devices",
        [] {
            std::vector<Device *> all;
            for (size_t i = 0; i < ggml_backend_dev_count(); i++) all.push_back(ggml_backend_dev_get(i));
            return all;
        },
        BORROWED);
    module.def("has_back_end", [](const char * name) { return ggml_backend_reg_by_name(name) != nullptr; });
    module.def("spread_over_numa", [](const std::string & strategy) {
        llama_numa_init(named<ggml_numa_strategy>(strategy, {{"distribute", GGML_NUMA_STRATEGY_DISTRIBUTE},
                                                             {"isolate", GGML_NUMA_STRATEGY_ISOLATE},
                                                             {"numactl", GGML_NUMA_STRATEGY_NUMACTL}}));
    });
    module.def(
        "add_rpc_worker",
        [](const char * address) {
            const auto add =
                from_back_end<decltype(ggml_backend_rpc_add_server)>("RPC", "ggml_backend_rpc_add_server");
            ggml_backend_reg_t worker = add ? add(address) : nullptr;
            if (worker) ggml_backend_register(worker);
            return worker != nullptr;
        },
        WithoutGil());

    nb::enum_<GpuKernel>(module, "GpuKernel")
        .value("ATTENTION", GpuKernel::ATTENTION)
        .value("PRODUCTS", GpuKernel::PRODUCTS)
        .value("EXPERT_PRODUCTS", GpuKernel::EXPERT_PRODUCTS);
    borrowed_class<GpuHook>(module, "GpuHook")
        .def("use", [](GpuHook & hook, int card, GpuKernel kernel,
                       int most_rows) { hook.use(card, kernel, most_rows); })
        .def("n_taken", [](GpuHook & hook) { return hook.n_taken(); });
    module.def(
        "gpu_hook",
        [](const char * back_end) { return maybe(from_back_end<GpuHook>(back_end, GpuHook::NAME)); },
        BORROWED);
}

}  // namespace paceline::binding
