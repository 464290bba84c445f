// This file is compiled into the Vulkan back end. It declines every op until it is switched on. See vulkan.cmake.
#include <atomic>
#include <cstring>

#include "ggml-vulkan-common.h"
#include "gpu.h"

namespace paceline {
namespace {

constexpr int64_t VECTOR_ROWS = mul_mat_vec_max_cols;

std::atomic<int> most_rows[GGML_VK_MAX_DEVICES][2];  // of dense products, and of experts'
std::atomic<int64_t> n_taken;

GpuHook hook = {
    [](int card, GpuKernel kernel, int rows) {
        most_rows[card][kernel == GpuKernel::EXPERT_PRODUCTS] = rows;
    },
    [] { return n_taken.load(); },
};

ggml_tensor rows_of(const ggml_tensor * whole, int axis, int64_t first, int64_t count) {
    ggml_tensor part = *whole;
    part.view_src = whole->view_src ? whole->view_src : const_cast<ggml_tensor *>(whole);
    part.view_offs += first * whole->nb[axis];
    part.data = static_cast<char *>(whole->data) + first * whole->nb[axis];
    part.ne[axis] = count;
    for (int outer = axis + 1; outer < GGML_MAX_DIMS; outer++) part.nb[outer] = count * whole->nb[axis];
    return part;
}

// Some of a product's rows, as a product of its own.
struct Part {
    ggml_tensor op, input, experts;

    Part(const ggml_tensor * whole, int axis, int64_t first, int64_t count)
        : op(rows_of(whole, axis, first, count)),
          input(rows_of(whole->src[1], axis, first, count)),
          experts(whole->src[2] ? rows_of(whole->src[2], 1, first, count) : input) {
        op.src[1] = &input, op.src[2] = whole->src[2] ? &experts : nullptr;
    }

    bool is_aligned(const ggml_backend_vk_context * context) const {
        return !(get_misalign_bytes(context, &op) | get_misalign_bytes(context, &input) |
                 get_misalign_bytes(context, &experts));
    }

    // The back end knows a converted input by its address, which the next part will share.
    void run(ggml_backend_vk_context * context, vk_context & commands) {
        ggml_tensor * nodes[] = {&op};
        ggml_cgraph graph = {};
        graph.n_nodes = 1, graph.nodes = nodes;
        (op.src[2] ? ggml_vk_mul_mat_id : ggml_vk_mul_mat)(context, commands, &graph, 0);
        context->prealloc_y_last_tensor_used = nullptr;
    }
};

}  // namespace
}  // namespace paceline

using namespace paceline;

bool paceline_vulkan_multiply(ggml_backend_vk_context * context, vk_context & commands,
                              const ggml_tensor * op) {
    const bool has_experts = op->op == GGML_OP_MUL_MAT_ID;
    const int axis = has_experts ? 2 : 1;
    const int64_t n_rows = op->ne[axis];
    const ggml_tensor * weights = op->src[0];
    if (n_rows <= VECTOR_ROWS || n_rows > most_rows[context->device->idx][has_experts]) return false;
    if (context->num_additional_fused_ops || !ggml_is_quantized(weights->type) ||
        !ggml_is_contiguous(op->src[1]) || op->ne[axis + 1] * op->ne[3] != 1 ||
        op->src[1]->ne[axis] != n_rows)
        return false;
    // Equal parts are the faster, if the second one starts where the card can read.
    for (const int64_t n_first : {(n_rows + 1) / 2, VECTOR_ROWS}) {
        Part first(op, axis, 0, n_first), second(op, axis, n_first, n_rows - n_first);
        if (!first.is_aligned(context) || !second.is_aligned(context)) continue;
        first.run(context, commands), second.run(context, commands);
        n_taken++;
        return true;
    }
    return false;
}

void * paceline_gpu_hook(const char * name) {
    return std::strcmp(name, GpuHook::NAME) == 0 ? &hook : nullptr;
}
