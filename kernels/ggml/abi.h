// The hook needs these few ggml layouts. Most are internal to ggml and not installed with it, so they
// are declared here. tests/kernels/abi_check.cpp checks them against the pinned source.
#pragma once

#include <cstddef>
#include <cstdint>

namespace paceline::ggml {

enum Type : int32_t { F32 = 0, F16 = 1 };
enum Op : int32_t {
    NONE = 0,
    MUL = 6,
    MUL_MAT = 28,
    MUL_MAT_ID = 29,
    CPY = 33,
    GET_ROWS = 39,
    SET_ROWS = 41,
    FLASH_ATTN_EXT = 71,
    GATED_DELTA_NET = 83,
    UNARY = 89
};
enum Flag : int32_t { COMPUTE = 16 };
enum BufferUsage : int32_t { WEIGHTS = 1 };
enum UnaryOp : int32_t { SIGMOID = 7, GELU = 8 };

struct Buffer;
struct BufferType;

struct Tensor {
    Type type;
    Buffer * buffer;
    int64_t ne[4];
    size_t nb[4];
    Op op;
    union {
        float number;
        int32_t integer;
    } op_params[16];
    int32_t flags;
    Tensor * src[10];
    Tensor * view_src;
    size_t view_offs;
    void * data;
    char name[64];
};

struct Graph {
    int size, n_nodes, n_leafs;
    Tensor ** nodes;
};

struct Backend {
    void * guid;
    void * other_methods[15];
    void (*graph_optimize)(Backend *, Graph *, void * parameters);
};

struct BufferType {
    const char * (*get_name)(BufferType *);
    Buffer * (*alloc_buffer)(BufferType *, size_t);
    void * alloc_buffer_n;
    size_t (*get_alignment)(BufferType *);
    void * get_max_size;
    size_t (*get_alloc_size)(BufferType *, const Tensor *);
    void *get_alloc_size_n, *is_host;
    void * device;
    void * context;
};

struct Buffer {
    void * free_buffer;
    void * (*get_base)(Buffer *);
    void *init_tensor, *memset_tensor;
    void (*set_tensor)(Buffer *, Tensor *, const void * data, size_t offset, size_t size);
    void *get_tensor, *set_tensor_2d, *get_tensor_2d, *cpy_tensor, *clear, *reset;
    void *set_tensor_n, *get_tensor_n, *cpy_tensor_n;
    BufferType * buft;
};

struct BaseTypeTraits {
    const char * type_name;
    int64_t blck_size, blck_size_interleave;
    size_t type_size;
    bool is_quantized;
    void (*to_float)(const void * from, float * to, int64_t length);
};

struct TypeTraits {
    void (*from_float)(const float * from, void * to, int64_t length);
    void (*vec_dot)(int length, float * to, size_t, const void * weights, size_t, const void * inputs, size_t,
                    int n_rows);
    Type vec_dot_type;
};

struct ComputeParams {
    int ith, nth;
    size_t wsize;
    void * wdata;
    void * threadpool;
};

// These three are libllama's, for sampling on a device.
struct Sampler {
    struct SamplerMethods * iface;
    void * ctx;
};

struct SamplerData {
    Tensor * logits;
};

struct SamplerMethods {
    void * on_the_host[6] = {};
    bool (*backend_init)(Sampler *, void * buffer_type, uint32_t n_rows);
    void * backend_accept = nullptr;
    void (*backend_apply)(Sampler *, void * arena, void * graph, SamplerData *);
    void * backend_set_input = nullptr;
    void (*backend_reset)(Sampler *);
    void * copy_state = nullptr;
};

// ggml calls these two through their virtual tables, so the order of the methods matters.
struct TensorTraits {
    virtual ~TensorTraits() = default;
    virtual bool work_size(int n_threads, const Tensor * op, size_t & size) = 0;
    virtual bool compute_forward(ComputeParams * params, Tensor * op) = 0;
};

struct ExtraBufferType {
    virtual ~ExtraBufferType() = default;
    virtual bool supports_op(void * device, const Tensor * op) = 0;
    virtual TensorTraits * get_tensor_traits(const Tensor * op) = 0;
};

}  // namespace paceline::ggml
