// libllama's samplers as filters, and our own ways to find and draw the best tokens.
#include "binding.h"
#include "host/host.h"
#include "llama-cpp.h"

namespace paceline::binding {
namespace {

struct Filter {
    llama_sampler_ptr sampler;

    // Moves the tokens that pass to the front of both arrays, and returns how many they are.
    size_t apply(Array<int64_t> tokens, Array<float> logits) {
        nb::gil_scoped_release released;
        std::vector<llama_token_data> all(tokens.size());
        for (size_t i = 0; i < all.size(); i++) all[i] = {llama_token(tokens.data()[i]), logits.data()[i], 0};
        llama_token_data_array left = {all.data(), all.size(), -1, false};
        llama_sampler_apply(sampler.get(), &left);
        for (size_t i = 0; i < left.size; i++)
            tokens.data()[i] = left.data[i].id, logits.data()[i] = left.data[i].logit;
        return left.size;
    }
};

template <class... Options> auto filter_from(llama_sampler * (*init)(Options...)) {
    return [=](Options... options) { return Filter{llama_sampler_ptr(init(options...))}; };
}

Filter dry(const llama_vocab * vocabulary, float multiplier, float base, int allowed_length, int window,
           const std::vector<std::string> & breakers) {
    std::vector<const char *> texts;
    for (const std::string & breaker : breakers) texts.push_back(breaker.c_str());
    return filter_from(llama_sampler_init_dry)(vocabulary, multiplier, base, allowed_length, window,
                                               texts.data(), texts.size());
}

}  // namespace

void add_sampling(nb::module_ & module) {
    nb::class_<Filter>(module, "Filter")
        .def_static("top_p", filter_from(llama_sampler_init_top_p))
        .def_static("min_p", filter_from(llama_sampler_init_min_p))
        .def_static("typical", filter_from(llama_sampler_init_typical))
        .def_static("top_n_sigma", filter_from(llama_sampler_init_top_n_sigma))
        .def_static("xtc", filter_from(llama_sampler_init_xtc))
        .def_static("penalties", filter_from(llama_sampler_init_penalties))
        .def_static("infill", filter_from(llama_sampler_init_infill))
        .def_static("dry", dry, WithoutGil())
        .def("apply", &Filter::apply, "tokens"_a.noconvert(), "logits"_a.noconvert())
        .def("tell", [](Filter & filter, const std::vector<llama_token> & tokens) {
            for (const llama_token token : tokens) llama_sampler_accept(filter.sampler.get(), token);
        });

    module.def("top", [](Array<const float> logits, size_t count) {
        std::pair<std::vector<int64_t>, std::vector<float>> best = {
            top({logits.data(), logits.size()}, count), {}};
        for (const int64_t token : best.first) best.second.push_back(logits.data()[token]);
        return best;
    });
    module.def("draw", [](const std::vector<int64_t> & tokens, std::vector<double> logits, int64_t top_k,
                          double top_p, double min_p, double temperature, uint64_t key) {
        const auto [place, n_kept, confidence] =
            draw(tokens, logits, {top_k, top_p, min_p, temperature}, key);
        return std::tuple(place, n_kept, confidence);
    });
}

}  // namespace paceline::binding
