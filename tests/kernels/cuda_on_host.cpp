// The CUDA attention, as a library that runs it on the CPU.
#include "cuda_on_host.h"

#include <memory>

#include "cuda/attention.h"

using namespace paceline::cuda;

// `operands` are the queries, keys, values and mask. `sizes` are the fields of `Attention` from `size` on.
extern "C" void attend(const Operand * operands, const int32_t * cells, float * output, const int * sizes,
                       float scale, int n_splits, Formats formats) {
    Attention op = {operands[0], operands[1], operands[2], operands[3], cells,    output, sizes[0],
                    sizes[1],    sizes[2],    sizes[3],    sizes[4],    sizes[5], scale,  n_splits};
    std::vector<float> parts(op.n_outputs() * n_splits * op.part_floats(), NAN);
    op.parts = parts.data();
    with_split(op, formats, [&]<class Split>(Tag<Split>) {
        const auto shared = std::make_unique<typename Split::Shared>();
        for (int block = 0; block < n_splits * op.n_blocks_of_a_split(); block++) {
            std::memset(shared.get(), 0xff, sizeof *shared);
            host::run_block([&] { Split(op, *shared, block).run(); });
        }
    });
    for (int block = 0; block < op.n_outputs() * op.size / MERGED_BY_A_BLOCK; block++)
        host::run_block([&] { merge(op, block); });
}
