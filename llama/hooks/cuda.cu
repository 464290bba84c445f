// This file is compiled into the CUDA back end. It declines every op until it is switched on. See cuda.cmake.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

#include "../../kernels/cuda/attention.h"
#include "fattn.cuh"
#include "gpu.h"

namespace paceline::cuda {
namespace {

constexpr int MOST_ROWS = 16;  // of a sequence

std::atomic<bool> is_on[GGML_CUDA_MAX_DEVICES];
std::atomic<int64_t> n_taken;

template <class Split> __global__ void __launch_bounds__(N_THREADS) attend_to_split(const Attention op) {
    extern __shared__ FourFloats memory[];
    Split(op, *reinterpret_cast<typename Split::Shared *>(memory), blockIdx.x).run();
}

__global__ void __launch_bounds__(N_THREADS) merge_splits(const Attention op) { merge(op, blockIdx.x); }

Operand operand_of(const ggml_tensor * tensor) {
    const auto stride = [&](int axis) { return tensor->ne[axis] > 1 ? int64_t(tensor->nb[axis]) : 0; };
    return {static_cast<const char *>(tensor->data), stride(1), stride(2), stride(3)};
}

bool is_aligned(const Operand & of, int bytes) {
    return (intptr_t(of.data) | of.row_stride | of.head_stride | of.sequence_stride) % bytes == 0;
}

std::optional<Formats> formats_of(const ggml_tensor * op) {
    const ggml_type keys = op->src[1]->type, values = op->src[2]->type;
    if (keys == GGML_TYPE_Q8_0 && values == GGML_TYPE_Q8_0) return Formats::Q8_0_Q8_0;
    if (keys == GGML_TYPE_Q8_0 && values == GGML_TYPE_Q4_0) return Formats::Q8_0_Q4_0;
    if (keys == GGML_TYPE_Q4_0 && values == GGML_TYPE_Q4_0) return Formats::Q4_0_Q4_0;
    return std::nullopt;
}

// ALiBi, a soft cap, sinks and a sparse mask are left to ggml.
std::optional<Attention> as_attention(const ggml_tensor * op) {
    const ggml_tensor *queries = op->src[0], *keys = op->src[1], *values = op->src[2], *mask = op->src[3],
                      *sinks = op->src[4], *cells = op->src[5];
    if (!mask || sinks || ggml_get_op_params_f32(op, 1) != 0 || ggml_get_op_params_f32(op, 2) != 0 ||
        ggml_get_op_params_i32(op, 4) != 0)
        return std::nullopt;
    const Attention attention = {
        operand_of(queries),
        operand_of(keys),
        operand_of(values),
        operand_of(mask),
        cells ? static_cast<const int32_t *>(cells->data) : nullptr,
        static_cast<float *>(op->data),
        int(queries->ne[0]),
        int(queries->ne[1]),
        int(queries->ne[2]),
        int(keys->ne[2]),
        int(queries->ne[3]),
        int(cells ? cells->ne[0] : keys->ne[1]),
        ggml_get_op_params_f32(op, 0),
    };
    const auto has_each_sequence_or_one = [&](const ggml_tensor * tensor) {
        return tensor->ne[3] == 1 || tensor->ne[3] == attention.n_sequences;
    };
    const bool fits = (attention.size == 128 || attention.size == 256) && values->ne[0] == attention.size &&
                      attention.n_rows <= MOST_ROWS && attention.n_columns % TILE == 0 &&
                      values->ne[2] == keys->ne[2] && mask->ne[2] == 1 && ggml_is_contiguous(op) &&
                      has_each_sequence_or_one(keys) && has_each_sequence_or_one(values) &&
                      has_each_sequence_or_one(mask) && is_aligned(attention.mask, sizeof(Halves)) &&
                      is_aligned(attention.keys, copy_bytes(attention.size)) &&
                      is_aligned(attention.values, copy_bytes(attention.size));
    return fits ? std::optional(attention) : std::nullopt;
}

// There are as many splits as let all blocks run at once.
template <class Split> void launch(ggml_backend_cuda_context & context, Attention op) {
    constexpr int SHARED_BYTES = sizeof(typename Split::Shared);
    static std::atomic<int> n_resident[GGML_CUDA_MAX_DEVICES];
    if (!n_resident[context.device]) {
        int on_each = 0;
        CUDA_CHECK(cudaFuncSetAttribute(attend_to_split<Split>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        SHARED_BYTES));
        CUDA_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&on_each, attend_to_split<Split>, N_THREADS,
                                                                 SHARED_BYTES));
        n_resident[context.device] = on_each * ggml_cuda_info().devices[context.device].nsm;
    }
    op.n_splits = std::clamp(n_resident[context.device] / op.n_blocks_of_a_split(), 1, op.n_columns / TILE);
    ggml_cuda_pool_alloc<float> parts(context.pool(),
                                      size_t(op.n_outputs()) * op.n_splits * op.part_floats());
    op.parts = parts.get();
    attend_to_split<Split>
        <<<op.n_splits * op.n_blocks_of_a_split(), N_THREADS, SHARED_BYTES, context.stream()>>>(op);
    merge_splits<<<op.n_outputs() * op.size / MERGED_BY_A_BLOCK, N_THREADS, 0, context.stream()>>>(op);
    CUDA_CHECK(cudaGetLastError());
}

// A card needs Turing's matrix units.
void use_attention(int device, GpuKernel, int most_rows) {
    is_on[device] = most_rows && turing_mma_available(ggml_cuda_info().devices[device].cc);
}

int64_t count_taken() { return n_taken; }

GpuHook hook = {use_attention, count_taken};

}  // namespace
}  // namespace paceline::cuda

using namespace paceline::cuda;

bool paceline_cuda_attend(ggml_backend_cuda_context & context, ggml_tensor * op) {
    const std::optional<Formats> formats = is_on[context.device] ? formats_of(op) : std::nullopt;
    const std::optional<Attention> attention = formats ? as_attention(op) : std::nullopt;
    if (!attention) return false;
    ggml_cuda_set_device(context.device);
    with_split(*attention, *formats,
               [&](auto tag) { launch<typename decltype(tag)::type>(context, *attention); });
    n_taken++;
    return true;
}

void * paceline_gpu_hook(const char * name) {
    return std::strcmp(name, paceline::GpuHook::NAME) == 0 ? &hook : nullptr;
}
