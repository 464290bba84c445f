// This is a vectorised sigmoid for the gate of Qwen's attention, which ggml computes one value at a time.
#include <algorithm>

#include "kernels.h"
#include "vector.h"

namespace paceline::ISA {
namespace {

void run(const Sigmoid & op, const Team & team, void *) {
    for (int64_t row = team.rank; row < op.input.n_rows(); row += team.size) {
        const float * from = op.input.nth_row<float>(row);
        float * to = op.output.nth_row<float>(row);
        int64_t n_left = op.input.shape[0];
        for (; n_left >= LANES; n_left -= LANES, from += LANES, to += LANES)
            store(to, logistic(load<Floats>(from)));
        float tail[LANES] = {};
        std::copy_n(from, n_left, tail);
        store(tail, logistic(load<Floats>(tail)));
        std::copy_n(tail, n_left, to);
    }
}

}  // namespace

extern const Kernel<Sigmoid> sigmoid = {no_scratch, run};

}  // namespace paceline::ISA
