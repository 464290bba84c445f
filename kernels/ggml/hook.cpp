// This file adapts the kernels to ggml's CPU back end, and defines the library's C interface.
//
// ggml asks each of its "extra buffer types" whether it wants a weight, and later whether it wants to
// compute an op. Ours goes first in that list. Only one graph may be computed at a time.
#include "ggml/editor.h"
#include "ggml/long_rows.h"
#include "ggml/packed_copies.h"
#include "ggml/row_by_row.h"
#include "ggml/scaled_rows.h"
#include "ggml/short_rows.h"
#include "kernels.h"

namespace paceline {
namespace {

ggml::BufferType flat_buffers;
PackedCopies packed_copies;

std::atomic<int64_t> n_declined;  // This counts the mat-muls and attentions that were left to ggml.

bool has_float_rows(const Tensor * tensor) {
    return tensor->type == ggml::F32 && tensor->nb[0] == sizeof(float);
}

// Returns whether a tensor of indices is a single row of int32.
bool is_one_list(const Tensor * tensor) {
    return view_of(tensor).n_rows() == 1 && tensor->nb[0] == sizeof(int32_t);
}

bool is_packed(const Tensor * tensor) { return tensor->buffer && tensor->buffer->buft == &flat_buffers; }

// Returns whether a tensor still has its GGUF layout. A buffer type that may repack weights does not
// report itself as host memory. AMX's is such a type, but it leaves F16 weights unchanged.
bool is_plain(const Tensor * tensor) {
    ggml::BufferType * type = tensor->buffer ? tensor->buffer->buft : nullptr;
    return type &&
           (type->is_host || (tensor->type == ggml::F16 && std::strcmp(type->get_name(type), "AMX") == 0));
}

// ggml computes a mat-mul that is marked as a Hadamard rotation row by row, with a fast transform.
bool is_rotation(const Tensor * op) { return op->op == ggml::MUL_MAT && op->op_params[1].integer != 0; }

// Recognises any product of a whole weight tensor (not a view or an op's result) with rows of floats.
std::optional<MatMul> as_product(const Tensor * op) {
    if ((op->op != ggml::MUL_MAT && op->op != ggml::MUL_MAT_ID) || is_rotation(op)) return std::nullopt;
    const Tensor *weights = op->src[0], *experts = op->op == ggml::MUL_MAT_ID ? op->src[2] : nullptr;
    if (weights->op != ggml::NONE || weights->view_src || weights->ne[3] != 1 || !has_float_rows(op->src[1]))
        return std::nullopt;
    return MatMul{format_of(weights), view_of(weights), view_of(op->src[1]),
                  view_of(op),        view_of(experts), is_packed(weights)};
}

Placement placement_of(const Tensor * op) {
    const std::optional<MatMul> product = as_product(op);
    return product ? kernels->matmul->placement(product->format, product->weights.shape[0])
                   : Placement::DECLINED;
}

bool is_packed_product(const Tensor * op) {
    return placement_of(op) == Placement::BEST_PACKED && is_packed(op->src[0]);
}

bool is_product_in_place(const Tensor * op) {
    return placement_of(op) != Placement::DECLINED && is_plain(op->src[0]);
}

// Describes a product that the flat kernels take, with the packed copy of its weights if they have one.
std::optional<MatMul> with_packed_copy(const Tensor * op) {
    std::optional<MatMul> product = as_product(op);
    if (char * copy = packed_copies.of(product->weights))
        product->weights.data = copy, product->is_packed = true;
    return product;
}

bool is_rare_product(const Tensor * op) {
    const std::optional<MatMul> product = as_product(op);
    return product && is_plain(op->src[0]) && row_by_row::accepts(*product);
}

// A cache's keys are a view of it. An encoder's are those of the pass, just converted and perhaps padded.
bool has_no_cache(const Tensor * attention) {
    const Tensor *queries = attention->src[0], *keys = attention->src[1], *cells = attention->src[5];
    const int64_t n_more = keys->ne[1] - queries->ne[1], most_padding = 255;
    return keys->op == ggml::CPY && !cells && 0 <= n_more && n_more <= most_padding;
}

std::optional<Attention> as_attention(const Tensor * op) {
    if (op->op != ggml::FLASH_ATTN_EXT) return std::nullopt;
    const Tensor *queries = op->src[0], *keys = op->src[1], *values = op->src[2], *mask = op->src[3],
                 *sinks = op->src[4];
    const float scale = op->op_params[0].number, alibi = op->op_params[1].number,
                soft_cap = op->op_params[2].number;
    if (!has_float_rows(queries) || (mask && mask->type != ggml::F16) || alibi != 0) return std::nullopt;
    const Attention attention = {
        format_of(keys),
        format_of(values),
        view_of(queries),
        view_of(keys),
        view_of(values),
        view_of(mask),
        view_of(op->src[5]),
        view_of(op),
        sinks ? static_cast<const float *>(sinks->data) : nullptr,
        scale,
        soft_cap,
        has_no_cache(op),
    };
    return kernels->attention->accepts(attention) ? std::optional(attention) : std::nullopt;
}

std::optional<Activation> as_activation(const Tensor * op) {
    if (op->op != ggml::UNARY || !has_float_rows(op) || !has_float_rows(op->src[0])) return std::nullopt;
    const int32_t function = op->op_params[0].integer;
    if (function == ggml::SIGMOID) return Activation{Activation::SIGMOID, view_of(op->src[0]), view_of(op)};
    if (function == ggml::GELU) return Activation{Activation::GELU, view_of(op->src[0]), view_of(op)};
    return std::nullopt;
}

std::optional<DeltaNet> as_delta_net(const Tensor * op) {
    if (op->op != ggml::GATED_DELTA_NET) return std::nullopt;
    const Tensor * const * from = op->src;
    const DeltaNet net = {view_of(from[0]), view_of(from[1]), view_of(from[2]), view_of(from[3]),
                          view_of(from[4]), view_of(from[5]), view_of(op)};
    const auto is_like_values = [&](const View & view) {
        return view.shape[0] == net.values.shape[0] && view.shape[3] == net.values.shape[3];
    };
    const bool fits = net.values.shape[0] % 32 == 0 && net.log_decays.shape[0] == 1 &&
                      is_like_values(net.queries) && is_like_values(net.keys);
    return fits ? std::optional(net) : std::nullopt;
}

std::optional<long_rows::Copy> as_long_copy(const Tensor * op) {
    if ((op->op != ggml::CPY && op->op != ggml::GET_ROWS) || op->ne[0] < 2 * long_rows::PIECE)
        return std::nullopt;
    const Tensor *input = op->src[0], *picks = op->op == ggml::GET_ROWS ? op->src[1] : nullptr;
    if (!has_float_rows(op) || !has_float_rows(input) || input->ne[0] != op->ne[0]) return std::nullopt;
    if (picks && !is_one_list(picks)) return std::nullopt;
    return long_rows::Copy{view_of(input), view_of(op), view_of(picks)};
}

std::optional<short_rows::Scatter> as_short_scatter(const Tensor * op) {
    if (op->op != ggml::SET_ROWS || op->ne[0] > short_rows::LONGEST) return std::nullopt;
    const Tensor *input = op->src[0], *places = op->src[1];
    if (!has_float_rows(op) || !has_float_rows(input) || !is_one_list(places)) return std::nullopt;
    return short_rows::Scatter{view_of(input), view_of(op), view_of(places)};
}

std::optional<scaled_rows::Scaling> as_row_scaling(const Tensor * op) {
    if (op->op != ggml::MUL || op->ne[0] == 1) return std::nullopt;
    const Tensor *input = op->src[0], *factors = op->src[1];
    if (!has_float_rows(op) || !has_float_rows(input) || factors->type != ggml::F32) return std::nullopt;
    if (factors->ne[0] != 1 || !std::equal(op->ne + 1, op->ne + 4, factors->ne + 1)) return std::nullopt;
    return scaled_rows::Scaling{view_of(input), view_of(op), view_of(factors)};
}

const MatMulKernel * matmul_kernel() { return kernels->matmul; }
const MatMulKernel * row_by_row_kernel() { return &row_by_row::KERNEL; }
const AttentionKernel * attention_kernel() { return kernels->attention; }
const Kernel<Activation> * activation_kernel() { return kernels->activation; }
const Kernel<DeltaNet> * delta_net_kernel() { return kernels->delta_net; }
const Kernel<long_rows::Copy> * long_copy_kernel() { return &long_rows::KERNEL; }
const Kernel<short_rows::Scatter> * short_scatter_kernel() { return &short_rows::KERNEL; }
const Kernel<scaled_rows::Scaling> * row_scaling_kernel() { return &scaled_rows::KERNEL; }

// Runs one kind of op. It must be given only ops that `describe` recognises.
template <auto describe, auto kernel> struct Traits : ggml::TensorTraits {
    int n_planned = 0;

    bool work_size(int n_threads, const Tensor * op, size_t & size) override {
        n_planned = n_threads;
        size = kernel()->scratch_bytes(*describe(op), n_threads);
        return true;
    }
    bool compute_forward(ggml::ComputeParams * params, Tensor * op) override {
        kernel()->run(*describe(op), team_of(params, n_planned), params->wdata);
        return true;
    }
};

// Only a model's weights get a copy, since any other tensor may change.
struct MatMulTraits : Traits<with_packed_copy, matmul_kernel> {
    bool work_size(int n_threads, const Tensor * op, size_t & size) override {
        if (packed_copies.most_bytes && placement_of(op) == Placement::BEST_PACKED && is_plain(op->src[0]) &&
            imports.buffer_usage(op->src[0]->buffer) == ggml::WEIGHTS)
            packed_copies.make_if_room(*kernels->matmul, *as_product(op));
        return Traits::work_size(n_threads, op, size);
    }
};

// This is the only place where an op can be declined. Once the hook has taken it, our work size has
// replaced ggml's, so ggml cannot compute it after all.
struct Hook : ggml::ExtraBufferType {
    MatMulTraits matmul;
    Traits<as_product, row_by_row_kernel> rare_matmul;
    Traits<as_attention, attention_kernel> attention;
    Traits<as_activation, activation_kernel> activation;
    Traits<as_delta_net, delta_net_kernel> delta_net;
    Traits<as_long_copy, long_copy_kernel> long_copy;
    Traits<as_short_scatter, short_scatter_kernel> short_scatter;
    Traits<as_row_scaling, row_scaling_kernel> row_scaling;

    bool supports_op(void *, const Tensor * op) override { return kernels && is_packed_product(op); }

    ggml::TensorTraits * get_tensor_traits(const Tensor * op) override {
        if (!kernels) return nullptr;
        if (Editor * editor = Editor::of(op)) return editor;
        if (is_packed_product(op) || is_product_in_place(op)) return &matmul;
        if (is_rare_product(op)) return &rare_matmul;
        if (as_attention(op)) return &attention;
        if (as_activation(op)) return &activation;
        if (as_delta_net(op)) return &delta_net;
        if (as_long_copy(op)) return &long_copy;
        if (as_short_scatter(op)) return &short_scatter;
        if (as_row_scaling(op)) return &row_scaling;
        const bool is_ours =
            op->op == ggml::MUL_MAT || op->op == ggml::MUL_MAT_ID || op->op == ggml::FLASH_ATTN_EXT;
        if (is_ours && !is_rotation(op)) n_declined++;
        return nullptr;
    }
} hook;

// libllama always sets a whole weight tensor in one call, so the offset and size are ignored.
void pack_tensor(ggml::Buffer *, Tensor * tensor, const void * data, size_t, size_t) {
    View source = view_of(tensor);
    source.data = static_cast<char *>(const_cast<void *>(data));
    pack_all(*kernels->matmul, format_of(tensor), source, tensor->data);
}

ggml::Buffer * allocate(ggml::BufferType * type, size_t size) {
    ggml::Buffer * buffer = imports.alloc_buffer(imports.cpu_buffer_type(), size);
    if (!buffer) return nullptr;
    if (size) {
        prefer_huge_pages(buffer->get_base(buffer), size);
        populate_in_background(buffer->get_base(buffer), size);
    }
    buffer->buft = type;
    buffer->set_tensor = pack_tensor;
    buffer->get_tensor = buffer->cpy_tensor = nullptr;
    buffer->set_tensor_2d = buffer->get_tensor_2d = nullptr;
    buffer->set_tensor_n = buffer->get_tensor_n = buffer->cpy_tensor_n = nullptr;
    return buffer;
}

}  // namespace

std::optional<MatMul> as_flat_product(const Tensor * op) {
    return kernels && (is_packed_product(op) || is_product_in_place(op)) ? with_packed_copy(op)
                                                                         : std::nullopt;
}

// Registers the hook, which stays idle until `paceline_select`, and returns its buffer type. Returns
// null if `libllama` does not export what the hook needs. Call it once, before any model is loaded,
// because ggml copies the list of buffer types at the first load.
EXPORT void * paceline_install(void * libllama) {
    if (!imports.resolve(libllama)) return nullptr;
    flat_buffers.get_name = [](ggml::BufferType *) { return "CPU_FLAT"; };
    flat_buffers.alloc_buffer = allocate;
    flat_buffers.get_alignment = [](ggml::BufferType *) { return size_t(64); };
    flat_buffers.get_alloc_size = [](ggml::BufferType *, const Tensor * tensor) {
        return kernels->matmul->packed_bytes(format_of(tensor), view_of(tensor));
    };
    flat_buffers.device = imports.registry_device(imports.cpu_registry(), 0);
    flat_buffers.context = static_cast<ggml::ExtraBufferType *>(&hook);
    auto & types = imports.extra_buffer_types();
    types.insert(types.begin(), &flat_buffers);
    return &flat_buffers;
}

// Returns the name of usable instruction set `index`, fastest first, or null past the last.
EXPORT const char * paceline_isa(int index) {
    const Kernels * found = usable_kernels(index);
    return found ? found->isa : nullptr;
}

// Switches to instruction set `index`, or turns the kernels off for -1. Weights that were packed
// before the switch are no longer usable.
EXPORT void paceline_select(int index) {
    kernels = usable_kernels(index);
    packed_copies.drop();
}

EXPORT void paceline_set_loading_threads(int count) { n_loading_threads = count; }

// Drops all packed copies of weights. They are made again as graphs need them, up to `most_bytes` in all.
EXPORT void paceline_reset_copies(size_t most_bytes) {
    packed_copies.drop();
    packed_copies.most_bytes = most_bytes;
}

EXPORT size_t paceline_copied_bytes() { return packed_copies.n_bytes; }

// Returns whether a weight of this GGUF type and row length would be packed.
EXPORT bool paceline_packs(Format format, int64_t length) {
    return kernels && kernels->matmul->placement(format, length) == Placement::BEST_PACKED;
}

// Returns a count that grows whenever the kernels leave a graph's mat-mul or attention to ggml.
EXPORT int64_t paceline_declined() { return n_declined; }

}  // namespace paceline
