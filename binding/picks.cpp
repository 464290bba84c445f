// The editors that have a device find the best logits, and take a head's steps.
#include "binding.h"
#include "ggml/picks/steps.h"

namespace paceline::binding {

void add_picks(nb::module_ & module) {
    using Arguments = nb::init<llama_context *, ggml_backend_buffer_type_t, int64_t, int64_t, int64_t>;
    nb::class_<TopK, Editor>(module, "TopK")
        .def(Arguments(), "context"_a, "buffers"_a, "count"_a, "most_rows"_a, "most_steps"_a)
        .def("keep_to", [](TopK & of, int64_t n_leading, int64_t later_start,
                           int64_t n_later) { of.columns = {n_leading, later_start, n_later}; })
        .def_ro("can_shortlist", &TopK::can_shortlist)
        .def_ro("logits", &TopK::logits, BORROWED)
        .def("memory", &TopK::memory, BORROWED)
        .def("fetch", &TopK::fetch, WithoutGil())
        .def("best", &TopK::best)
        .def("pick", &TopK::pick);

    nb::class_<SlotSteps>(module, "SlotSteps")
        .def(nb::init<std::vector<int32_t>, std::vector<int32_t>, float, float, float>(), "rows"_a,
             "noise_rows"_a, "temperature"_a, "top_p"_a, "min_p"_a);
    nb::class_<HeadSteps, TopK>(module, "HeadSteps")
        .def(Arguments(), "context"_a, "buffers"_a, "count"_a, "most_rows"_a, "most_steps"_a)
        .def_rw("next", &HeadSteps::next)
        .def_ro("most_steps", &HeadSteps::most_steps)
        .def("make_tables", &HeadSteps::make_tables, WithoutGil())
        .def("write_noise", &HeadSteps::write_noise, WithoutGil());
}

}  // namespace paceline::binding
