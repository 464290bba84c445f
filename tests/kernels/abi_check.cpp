// Checks kernels/ggml/abi.h against the pinned source. It compiles, and exits with 0, only if they agree.
#include <cstring>
#include <type_traits>

#include "ggml/abi.h"
#include "ggml-cpu.h"
#include "ggml-impl.h"
#include "llama.h"
#include "traits.h"

namespace ours = paceline::ggml;

#define SAME_VALUE(name, theirs) static_assert(int(ours::name) == int(theirs##name))
#define SAME_FIELD(Ours, Theirs, field) SAME_PLACE(Ours, field, Theirs, field)
#define SAME_METHOD(Ours, Theirs, method) SAME_PLACE(Ours, method, Theirs, iface.method)
#define SAME_PLACE(Ours, our_field, Theirs, their_field)                              \
    static_assert(offsetof(ours::Ours, our_field) == offsetof(Theirs, their_field) && \
                  sizeof(ours::Ours{}.our_field) == sizeof(Theirs{}.their_field))

SAME_VALUE(F32, GGML_TYPE_);
SAME_VALUE(F16, GGML_TYPE_);
SAME_VALUE(NONE, GGML_OP_);
SAME_VALUE(MUL_MAT, GGML_OP_);
SAME_VALUE(MUL_MAT_ID, GGML_OP_);
SAME_VALUE(FLASH_ATTN_EXT, GGML_OP_);
SAME_VALUE(CPY, GGML_OP_);
SAME_VALUE(GET_ROWS, GGML_OP_);
SAME_VALUE(MUL, GGML_OP_);
SAME_VALUE(SET_ROWS, GGML_OP_);
SAME_VALUE(GATED_DELTA_NET, GGML_OP_);
SAME_VALUE(UNARY, GGML_OP_);
SAME_VALUE(COMPUTE, GGML_TENSOR_FLAG_);
SAME_VALUE(WEIGHTS, GGML_BACKEND_BUFFER_USAGE_);
SAME_VALUE(SIGMOID, GGML_UNARY_OP_);
SAME_VALUE(GELU, GGML_UNARY_OP_);

SAME_FIELD(Tensor, ggml_tensor, type);
SAME_FIELD(Tensor, ggml_tensor, buffer);
SAME_FIELD(Tensor, ggml_tensor, ne);
SAME_FIELD(Tensor, ggml_tensor, nb);
SAME_FIELD(Tensor, ggml_tensor, op);
SAME_FIELD(Tensor, ggml_tensor, op_params);
SAME_FIELD(Tensor, ggml_tensor, src);
SAME_FIELD(Tensor, ggml_tensor, view_src);
SAME_FIELD(Tensor, ggml_tensor, view_offs);
SAME_FIELD(Tensor, ggml_tensor, data);
SAME_FIELD(Tensor, ggml_tensor, flags);
SAME_FIELD(Tensor, ggml_tensor, name);

SAME_FIELD(Graph, ggml_cgraph, n_nodes);
SAME_FIELD(Graph, ggml_cgraph, nodes);
SAME_METHOD(Backend, ggml_backend, graph_optimize);

static_assert(sizeof(ours::BufferType) == sizeof(ggml_backend_buffer_type));
SAME_METHOD(BufferType, ggml_backend_buffer_type, get_name);
SAME_METHOD(BufferType, ggml_backend_buffer_type, alloc_buffer);
SAME_METHOD(BufferType, ggml_backend_buffer_type, get_alignment);
SAME_METHOD(BufferType, ggml_backend_buffer_type, get_alloc_size);
SAME_METHOD(BufferType, ggml_backend_buffer_type, is_host);
SAME_FIELD(BufferType, ggml_backend_buffer_type, device);
SAME_FIELD(BufferType, ggml_backend_buffer_type, context);

SAME_METHOD(Buffer, ggml_backend_buffer, get_base);
SAME_METHOD(Buffer, ggml_backend_buffer, set_tensor);
SAME_METHOD(Buffer, ggml_backend_buffer, get_tensor);
SAME_METHOD(Buffer, ggml_backend_buffer, cpy_tensor);
SAME_METHOD(Buffer, ggml_backend_buffer, set_tensor_2d);
SAME_METHOD(Buffer, ggml_backend_buffer, get_tensor_2d);
SAME_METHOD(Buffer, ggml_backend_buffer, set_tensor_n);
SAME_METHOD(Buffer, ggml_backend_buffer, get_tensor_n);
SAME_METHOD(Buffer, ggml_backend_buffer, cpy_tensor_n);
SAME_FIELD(Buffer, ggml_backend_buffer, buft);

SAME_FIELD(BaseTypeTraits, ggml_type_traits, to_float);
SAME_FIELD(TypeTraits, ggml_type_traits_cpu, from_float);
SAME_FIELD(TypeTraits, ggml_type_traits_cpu, vec_dot);
SAME_FIELD(TypeTraits, ggml_type_traits_cpu, vec_dot_type);
static_assert(std::is_same_v<decltype(ours::TypeTraits::vec_dot), ggml_vec_dot_t>);

SAME_FIELD(ComputeParams, ggml_compute_params, ith);
SAME_FIELD(ComputeParams, ggml_compute_params, nth);
SAME_FIELD(ComputeParams, ggml_compute_params, wdata);
SAME_FIELD(ComputeParams, ggml_compute_params, threadpool);

SAME_FIELD(Sampler, llama_sampler, ctx);
SAME_FIELD(SamplerData, llama_sampler_data, logits);
static_assert(sizeof(ours::SamplerMethods) == sizeof(llama_sampler_i));
SAME_FIELD(SamplerMethods, llama_sampler_i, backend_init);
SAME_FIELD(SamplerMethods, llama_sampler_i, backend_apply);
SAME_FIELD(SamplerMethods, llama_sampler_i, backend_reset);

// A pointer to a virtual method encodes its slot in the virtual table, so equal bytes mean the same slot.
template <class A, class B> bool same_slot(A a, B b) { return std::memcmp(&a, &b, sizeof a) == 0; }

int main() {
    using ggml::cpu::extra_buffer_type, ggml::cpu::tensor_traits;
    return !(same_slot(&ours::TensorTraits::work_size, &tensor_traits::work_size) &&
             same_slot(&ours::TensorTraits::compute_forward, &tensor_traits::compute_forward) &&
             same_slot(&ours::ExtraBufferType::supports_op, &extra_buffer_type::supports_op) &&
             same_slot(&ours::ExtraBufferType::get_tensor_traits, &extra_buffer_type::get_tensor_traits));
}
