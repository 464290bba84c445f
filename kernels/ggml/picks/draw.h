// host/draw.cpp's draw among a few candidates, in ggml's ops. It only foresees the host's draw, so it need not be exact.
#pragma once

#include "ggml/adapter.h"

namespace paceline {

// Each has a value for each row: [1, 1, rows].
struct DrawInputs {
    Tensor *temperatures, *top_ps;
    Tensor * widest_gaps;  // below the best logit, from min-p
};

// Returns each row's place [rows]. The logits and their noise are [1, candidates, rows], in any order.
inline Tensor * add_draw(ggml_context * arena, Tensor * logits, Tensor * noise, const DrawInputs & inputs) {
    const int64_t count = logits->ne[1], n_rows = logits->ne[2];
    const auto exceeds = [&](Tensor * a, Tensor * b) { return ggml_step(arena, ggml_sub(arena, a, b)); };
    // A candidate is cut if those that lead it hold top-p between them, or if one of them leads it too far.
    Tensor * rivals = ggml_reshape_3d(arena, logits, count, 1, n_rows);
    Tensor * leads = ggml_sub(arena, ggml_repeat_4d(arena, rivals, count, count, n_rows, 1), logits);
    Tensor * masses = ggml_mul(arena, ggml_step(arena, leads), ggml_soft_max(arena, rivals));
    Tensor * against = ggml_sum_rows(arena, ggml_add(arena, masses, exceeds(leads, inputs.widest_gaps)));
    Tensor * scores = ggml_add(arena, logits, ggml_mul(arena, noise, inputs.temperatures));
    scores = ggml_add(arena, scores, ggml_scale(arena, exceeds(against, inputs.top_ps), -1e4f));
    return ggml_argmax(arena, ggml_reshape_2d(arena, scores, count, n_rows));
}

}  // namespace paceline
