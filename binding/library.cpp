// The module itself, and starting libllama.
#include "binding.h"
#include "mtmd-helper.h"

namespace paceline::binding {

static const nb::callable * log_function;  // It is never freed, since libllama logs until the process ends.

static void log(ggml_log_level level, const char * text, void *) {
    if (!nb::is_alive()) return;
    nb::gil_scoped_acquire acquired;
    call_back(*log_function, level, text_of(text));
}

void add_library(nb::module_ & module) {
    nb::enum_<ggml_log_level>(module, "LogLevel")
        .value("NONE", GGML_LOG_LEVEL_NONE)
        .value("DEBUG", GGML_LOG_LEVEL_DEBUG)
        .value("INFO", GGML_LOG_LEVEL_INFO)
        .value("WARNING", GGML_LOG_LEVEL_WARN)
        .value("ERROR", GGML_LOG_LEVEL_ERROR)
        .value("CONTINUED", GGML_LOG_LEVEL_CONT);

    module.def(
        "start",
        [](const Path & back_ends, const nb::callable & on_log) {
            log_function = new nb::callable(on_log);
            nb::gil_scoped_release released;
            llama_log_set(log, nullptr);
            mtmd_helper_log_set(log, nullptr);
            ggml_set_abort_callback([](const char * text) { log(GGML_LOG_LEVEL_ERROR, text, nullptr); });
            ggml_backend_load_all_from_path(back_ends.string().c_str());
            // With no back end, libllama would go on to load any that it finds in the current folder.
            if (!ggml_backend_reg_by_name("CPU")) return false;
            llama_backend_init();
            return true;
        },
        "Loads the back ends in a folder, and returns whether the CPU's is among them.");
}

}  // namespace paceline::binding

NB_MODULE(binding, module) {
    using namespace paceline::binding;
    nb::set_leak_warnings(false);
    for (const auto add :
         {add_library, add_devices, add_header, add_graph, add_vocabulary, add_model, add_context, add_batch,
          add_outline, add_sampling, add_kernels, add_picks, add_projector})
        add(module);
}
