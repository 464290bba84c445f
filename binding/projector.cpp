// libmtmd, which turns an image or a sound into rows for the target.
#include <nanobind/stl/variant.h>

#include <cstring>

#include "binding.h"
#include "mtmd-helper.h"

namespace paceline::binding {
namespace {

struct ProjectorParams : mtmd_context_params {
    ProjectorParams(std::optional<ggml_backend_dev_t> gpu, int threads, const std::string & flash,
                    int min_tokens, int max_tokens)
        : mtmd_context_params(mtmd_context_params_default()) {
        use_gpu = gpu.has_value(), device = gpu.value_or(nullptr), n_threads = threads, print_timings = false;
        flash_attn_type = flash_attention(flash), image_min_tokens = min_tokens,
        image_max_tokens = max_tokens;
    }

    auto measure(const Path & path) const {
        const mtmd_memory_usage use = mtmd_get_memory_usage(path.string().c_str(), *this);
        std::vector<std::pair<std::string, size_t>> sizes;
        for (const auto & [on, size] : use.backend_mem_usage)
            sizes.emplace_back(on ? ggml_backend_dev_name(on) : "CPU", size);
        return std::pair(sizes, use.use_non_causal ? std::max(0, use.image_max_tokens) : 0);
    }
};

// A chunk's pixels or sound, ready to be encoded.
struct Signal {
    std::shared_ptr<mtmd_input_chunk> chunk;
    bool is_causal, has_axes;

    std::vector<std::tuple<uint32_t, uint32_t, uint32_t, uint32_t>> axes(llama_pos first_position) const {
        decltype(axes(0)) all;
        for (size_t i = 0; i < mtmd_input_chunk_get_n_tokens(chunk.get()); i++) {
            const auto cell = mtmd_image_tokens_get_decoder_pos(
                mtmd_input_chunk_get_tokens_image(chunk.get()), first_position, i);
            all.emplace_back(cell.t, cell.y, cell.x, cell.z);
        }
        return all;
    }
};

using Parts = std::vector<std::variant<std::vector<llama_token>, Signal>>;

const unsigned char * bytes_of(const nb::bytes & bytes) {
    return static_cast<const unsigned char *>(bytes.data());
}

class Projector {
public:
    mtmd::context_ptr context;

    Projector(const Path & path, llama_model * model, ProjectorParams params, int nodes_per_beat)
        : width(llama_model_n_embd_inp(model)), nodes_per_beat(nodes_per_beat) {
        params.cb_eval = at_node, params.cb_eval_user_data = this;
        context.reset(mtmd_init_from_file(path.string().c_str(), model, params));
    }

    std::optional<Parts> split_image(uint32_t n_columns, uint32_t n_rows, nb::bytes rgb) const {
        return without_gil(
            [&, pixels = bytes_of(rgb)] { return split(mtmd_bitmap_init(n_columns, n_rows, pixels)); });
    }

    std::optional<Parts> split_audio(nb::bytes file) const {
        return without_gil([&, bytes = bytes_of(file), size = file.size()] {
            return split(mtmd_helper_bitmap_init_from_buf(context.get(), bytes, size, false,
                                                          mtmd_helper_init_opt_default())
                             .bitmap);
        });
    }

    // The rows are valid until the next call.
    std::optional<Array<float>> encode(const Signal & signal, const nb::callable & on_progress) {
        beat = &on_progress;
        const int status = without_gil([&] { return mtmd_encode_chunk(context.get(), signal.chunk.get()); });
        beat = nullptr;
        if (status) return std::nullopt;
        return Array<float>(mtmd_get_output_embd(context.get()),
                            {mtmd_input_chunk_get_n_tokens(signal.chunk.get()), width});
    }

private:
    const size_t width, nodes_per_beat;
    size_t n_nodes = 0;
    const nb::callable * beat = nullptr;

    // ggml asks whether to stop after each node of the encoder, and calls again when it has.
    static bool at_node(ggml_tensor *, bool is_asking, void * projector) {
        Projector & self = *static_cast<Projector *>(projector);
        if (is_asking) return ++self.n_nodes % self.nodes_per_beat == 0;
        if (self.beat) call_back(*self.beat);
        return true;
    }

    std::optional<Parts> split(mtmd_bitmap * bitmap) const {
        const mtmd::bitmap_ptr owned(bitmap);
        const mtmd::input_chunks_ptr chunks(mtmd_input_chunks_init());
        const mtmd_input_text marker = {mtmd_default_marker(), std::strlen(mtmd_default_marker()), false,
                                        true};
        if (!bitmap || mtmd_tokenize(context.get(), chunks.get(), &marker, &bitmap, 1)) return std::nullopt;
        Parts parts;
        for (size_t i = 0; i < mtmd_input_chunks_size(chunks.get()); i++) {
            const mtmd_input_chunk * chunk = mtmd_input_chunks_get(chunks.get(), i);
            if (const auto type = mtmd_input_chunk_get_type(chunk); type == MTMD_INPUT_CHUNK_TYPE_TEXT) {
                size_t count = 0;
                const llama_token * tokens = mtmd_input_chunk_get_tokens_text(chunk, &count);
                parts.emplace_back(std::vector(tokens, tokens + count));
            } else {
                parts.emplace_back(
                    Signal{{mtmd_input_chunk_copy(chunk), mtmd_input_chunk_free},
                           !mtmd_decode_use_non_causal(context.get(), chunk),
                           type == MTMD_INPUT_CHUNK_TYPE_IMAGE && mtmd_decode_use_mrope(context.get())});
            }
        }
        return parts;
    }
};

std::optional<float> seconds_of_audio(nb::bytes file) {
    mtmd_helper_media_meta meta = {};
    without_gil([&, bytes = bytes_of(file), size = file.size()] {
        mtmd_helper_get_media_meta(bytes, size, mtmd_helper_init_opt_default(), &meta);
    });
    return meta.type == MTMD_HELPER_MEDIA_TYPE_AUDIO ? std::optional(meta.duration) : std::nullopt;
}

}  // namespace

void add_projector(nb::module_ & module) {
    nb::class_<ProjectorParams>(module, "ProjectorParams")
        .def(nb::init<std::optional<ggml_backend_dev_t>, int, const std::string &, int, int>(),
             "gpu"_a.none(), "threads"_a, "flash_attention"_a, "min_tokens"_a, "max_tokens"_a)
        .def("measure", &ProjectorParams::measure, WithoutGil(),
             "Returns the bytes on each device, and the most tokens of an image that must be read in one "
             "pass.");

    nb::class_<Signal>(module, "Signal")
        .def_prop_ro("n_cells", [](Signal & of) { return mtmd_input_chunk_get_n_tokens(of.chunk.get()); })
        .def_prop_ro("n_positions", [](Signal & of) { return mtmd_input_chunk_get_n_pos(of.chunk.get()); })
        .def_ro("is_causal", &Signal::is_causal)
        .def_ro("has_axes", &Signal::has_axes)
        .def("axes", &Signal::axes);

    nb::class_<Projector>(module, "Projector")
        .def(nb::init<const Path &, llama_model *, ProjectorParams, int>(), WithoutGil())
        .def_prop_ro("is_loaded", [](Projector & of) { return bool(of.context); })
        .def_prop_ro("sees", [](Projector & of) { return mtmd_support_vision(of.context.get()); })
        .def_prop_ro("hears", [](Projector & of) { return mtmd_support_audio(of.context.get()); })
        .def("split_image", &Projector::split_image)
        .def("split_audio", &Projector::split_audio)
        .def("encode", &Projector::encode, BORROWED)
        .def("close", [](Projector & of) { of.context.reset(); }, WithoutGil());

    module.def("seconds_of_audio", seconds_of_audio);
}

}  // namespace paceline::binding
