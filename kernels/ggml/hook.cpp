// This file adapts the kernels to ggml's CPU back end.
//
// ggml asks each of its "extra buffer types" whether it wants a weight, and later whether it wants to
// compute an op. Ours goes first in that list. Only one graph may be computed at a time.
#include "ggml/hook.h"

#include <utility>

#include "ggml/editor.h"
#include "ggml/long_rows.h"
#include "ggml/packed_copies.h"
#include "ggml/scaled_rows.h"
#include "ggml/short_rows.h"
#include "kernels.h"

namespace paceline {
namespace {

ggml_backend_buffer_type flat_buffers;
PackedCopies packed_copies;

int n_planned;                    // The last graph's scratch memory was sized for this many threads.
std::atomic<int64_t> n_declined;  // This counts the mat-muls and attentions that were left to ggml.

bool has_float_rows(const Tensor * tensor) {
    return tensor->type == GGML_TYPE_F32 && tensor->nb[0] == sizeof(float);
}

// Returns whether a tensor of indices is a single row of int32.
bool is_one_list(const Tensor * tensor) {
    return view_of(tensor).n_rows() == 1 && tensor->nb[0] == sizeof(int32_t);
}

bool is_packed(const Tensor * tensor) { return tensor->buffer && tensor->buffer->buft == &flat_buffers; }

// Returns whether a tensor still has its GGUF layout. A buffer type that may repack weights does not
// report itself as host memory. AMX's is such a type, but it leaves F16 weights unchanged.
bool is_plain(const Tensor * tensor) {
    ggml_backend_buffer_type * type = tensor->buffer ? tensor->buffer->buft : nullptr;
    return type && (type->iface.is_host ||
                    (tensor->type == GGML_TYPE_F16 && std::strcmp(ggml_backend_buft_name(type), "AMX") == 0));
}

// ggml computes a mat-mul that is marked as a Hadamard rotation row by row, with a fast transform.
bool is_rotation(const Tensor * op) { return op->op == GGML_OP_MUL_MAT && op->op_params[1] != 0; }

// Recognises any product of a whole weight tensor (not a view or an op's result) with rows of floats.
std::optional<MatMul> as_product(const Tensor * op) {
    if ((op->op != GGML_OP_MUL_MAT && op->op != GGML_OP_MUL_MAT_ID) || is_rotation(op)) return std::nullopt;
    const Tensor *weights = op->src[0], *experts = op->op == GGML_OP_MUL_MAT_ID ? op->src[2] : nullptr;
    if (weights->op != GGML_OP_NONE || weights->view_src || weights->ne[3] != 1 ||
        !has_float_rows(op->src[1]))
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

// A cache's keys are a view of it. An encoder's are those of the pass, just converted and perhaps padded.
bool has_no_cache(const Tensor * attention) {
    const Tensor *queries = attention->src[0], *keys = attention->src[1], *cells = attention->src[5];
    const int64_t n_more = keys->ne[1] - queries->ne[1], most_padding = 255;
    return keys->op == GGML_OP_CPY && !cells && 0 <= n_more && n_more <= most_padding;
}

std::optional<Attention> as_attention(const Tensor * op) {
    if (op->op != GGML_OP_FLASH_ATTN_EXT) return std::nullopt;
    const Tensor *queries = op->src[0], *keys = op->src[1], *values = op->src[2], *mask = op->src[3],
                 *sinks = op->src[4];
    const float scale = float_parameter(op, 0), alibi = float_parameter(op, 1),
                soft_cap = float_parameter(op, 2);
    if (!has_float_rows(queries) || (mask && mask->type != GGML_TYPE_F16) || alibi != 0) return std::nullopt;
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
    if (op->op != GGML_OP_UNARY || !has_float_rows(op) || !has_float_rows(op->src[0])) return std::nullopt;
    const ggml_unary_op function = ggml_get_unary_op(op);
    if (function == GGML_UNARY_OP_SIGMOID)
        return Activation{Activation::SIGMOID, view_of(op->src[0]), view_of(op)};
    if (function == GGML_UNARY_OP_GELU) return Activation{Activation::GELU, view_of(op->src[0]), view_of(op)};
    return std::nullopt;
}

std::optional<DeltaNet> as_delta_net(const Tensor * op) {
    if (op->op != GGML_OP_GATED_DELTA_NET) return std::nullopt;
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
    if ((op->op != GGML_OP_CPY && op->op != GGML_OP_GET_ROWS) || op->ne[0] < 2 * long_rows::PIECE)
        return std::nullopt;
    const Tensor *input = op->src[0], *picks = op->op == GGML_OP_GET_ROWS ? op->src[1] : nullptr;
    if (!has_float_rows(op) || !has_float_rows(input) || input->ne[0] != op->ne[0]) return std::nullopt;
    if (picks && !is_one_list(picks)) return std::nullopt;
    return long_rows::Copy{view_of(input), view_of(op), view_of(picks)};
}

std::optional<short_rows::Scatter> as_short_scatter(const Tensor * op) {
    if (op->op != GGML_OP_SET_ROWS || op->ne[0] > short_rows::LONGEST) return std::nullopt;
    const Tensor *input = op->src[0], *places = op->src[1];
    if (!has_float_rows(op) || !has_float_rows(input) || !is_one_list(places)) return std::nullopt;
    return short_rows::Scatter{view_of(input), view_of(op), view_of(places)};
}

std::optional<scaled_rows::Scaling> as_row_scaling(const Tensor * op) {
    if (op->op != GGML_OP_MUL || op->ne[0] == 1) return std::nullopt;
    const Tensor *input = op->src[0], *factors = op->src[1];
    if (!has_float_rows(op) || !has_float_rows(input) || factors->type != GGML_TYPE_F32) return std::nullopt;
    if (factors->ne[0] != 1 || !std::equal(op->ne + 1, op->ne + 4, factors->ne + 1)) return std::nullopt;
    return scaled_rows::Scaling{view_of(input), view_of(op), view_of(factors)};
}

const MatMulKernel * matmul_kernel() { return kernels->matmul; }
const AttentionKernel * attention_kernel() { return kernels->attention; }
const Kernel<Activation> * activation_kernel() { return kernels->activation; }
const Kernel<DeltaNet> * delta_net_kernel() { return kernels->delta_net; }
const Kernel<long_rows::Copy> * long_copy_kernel() { return &long_rows::KERNEL; }
const Kernel<short_rows::Scatter> * short_scatter_kernel() { return &short_rows::KERNEL; }
const Kernel<scaled_rows::Scaling> * row_scaling_kernel() { return &scaled_rows::KERNEL; }

// Runs one kind of op. It must be given only ops that `describe` recognises.
template <auto describe, auto kernel> struct ByKernel : Operation {
    size_t scratch_bytes(const Tensor * op, int n_threads) override {
        return kernel()->scratch_bytes(*describe(op), n_threads);
    }
    void run(Tensor * op, const Team & team, void * scratch) override {
        kernel()->run(*describe(op), team, scratch);
    }
};

// Only a model's weights get a copy, since any other tensor may change.
struct FlatProduct : ByKernel<with_packed_copy, matmul_kernel> {
    size_t scratch_bytes(const Tensor * op, int n_threads) override {
        if (packed_copies.most_bytes && placement_of(op) == Placement::BEST_PACKED && is_plain(op->src[0]) &&
            ggml_backend_buffer_get_usage(op->src[0]->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS)
            packed_copies.make_if_room(*kernels->matmul, *as_product(op));
        return ByKernel::scratch_bytes(op, n_threads);
    }
};

template <class Kind> Kind the;

// This is the only place where an op can be declined. Once it is taken, our size of scratch memory has replaced
// ggml's, so ggml cannot compute it after all.
Operation * operation_for(const Tensor * op) {
    if (!kernels) return nullptr;
    if (Editor * editor = Editor::of(op)) return editor;
    if (is_packed_product(op) || is_product_in_place(op)) return &the<FlatProduct>;
    if (as_attention(op)) return &the<ByKernel<as_attention, attention_kernel>>;
    if (as_activation(op)) return &the<ByKernel<as_activation, activation_kernel>>;
    if (as_delta_net(op)) return &the<ByKernel<as_delta_net, delta_net_kernel>>;
    if (as_long_copy(op)) return &the<ByKernel<as_long_copy, long_copy_kernel>>;
    if (as_short_scatter(op)) return &the<ByKernel<as_short_scatter, short_scatter_kernel>>;
    if (as_row_scaling(op)) return &the<ByKernel<as_row_scaling, row_scaling_kernel>>;
    const bool is_ours =
        op->op == GGML_OP_MUL_MAT || op->op == GGML_OP_MUL_MAT_ID || op->op == GGML_OP_FLASH_ATTN_EXT;
    if (is_ours && !is_rotation(op)) n_declined++;
    return nullptr;
}

bool plan(int n_threads, const Tensor * op, size_t & scratch_bytes) {
    Operation * operation = operation_for(op);
    if (operation) n_planned = n_threads, scratch_bytes = operation->scratch_bytes(op, n_threads);
    return operation;
}

bool compute(const CpuThread & thread, Tensor * op) {
    Operation * operation = operation_for(op);
    if (operation)
        operation->run(op, {thread.rank, thread.n_threads, n_planned, backlogs, cpu->barrier, thread.pool},
                       thread.scratch);
    return operation;
}

// libllama always sets a whole weight tensor in one call, so the offset and size are ignored.
void pack_tensor(ggml_backend_buffer *, Tensor * tensor, const void * data, size_t, size_t) {
    View source = view_of(tensor);
    source.data = static_cast<char *>(const_cast<void *>(data));
    pack_all(*kernels->matmul, format_of(tensor), source, tensor->data);
}

ggml_backend_buffer * allocate(ggml_backend_buffer_type * type, size_t size) {
    ggml_backend_buffer * buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
    if (!buffer) return nullptr;
    if (size) {
        prefer_huge_pages(ggml_backend_buffer_get_base(buffer), size);
        populate_in_background(ggml_backend_buffer_get_base(buffer), size);
    }
    buffer->buft = type;
    const ggml_backend_buffer_i plain =
        std::exchange(buffer->iface, {});  // Packed weights cannot be read or copied.
    buffer->iface.free_buffer = plain.free_buffer, buffer->iface.get_base = plain.get_base;
    buffer->iface.clear = plain.clear, buffer->iface.set_tensor = pack_tensor;
    return buffer;
}

}  // namespace

std::optional<MatMul> as_flat_product(const Tensor * op) {
    return kernels && (is_packed_product(op) || is_product_in_place(op)) ? with_packed_copy(op)
                                                                         : std::nullopt;
}

ggml_backend_buffer_type_t install_kernels(const CpuHook & hook) {
    cpu = &hook;
    flat_buffers.iface.get_name = [](ggml_backend_buffer_type *) { return "CPU_FLAT"; };
    flat_buffers.iface.alloc_buffer = allocate;
    flat_buffers.iface.get_alignment = [](ggml_backend_buffer_type *) { return size_t(64); };
    flat_buffers.iface.get_alloc_size = [](ggml_backend_buffer_type *, const Tensor * tensor) {
        return kernels->matmul->packed_bytes(format_of(tensor), view_of(tensor));
    };
    flat_buffers.device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    hook.install(&flat_buffers,
                 {[](const Tensor * op) { return kernels && is_packed_product(op); }, plan, compute});
    return &flat_buffers;
}

void select_kernels(int index) {
    kernels = usable_kernels(index);
    packed_copies.drop();
}

void reset_copies(size_t most_bytes) {
    packed_copies.drop();
    packed_copies.most_bytes = most_bytes;
}

size_t n_bytes_copied() { return packed_copies.n_bytes; }
bool is_flat_attention(const Tensor * op) { return kernels && as_attention(op); }

int64_t count_declined() { return n_declined; }

}  // namespace paceline
