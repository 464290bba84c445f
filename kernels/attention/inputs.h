// An encoder's pass holds several inputs end to end, which only the mask tells apart.
#pragma once

#include "attention/span.h"

namespace paceline::ISA {

// These are the first position that a row sees, and the one after the last.
struct Sight {
    int64_t first, end;
};

inline Sight sight_of(const View & mask, int64_t row) {
    const uint16_t * values = mask.row<uint16_t>(row);
    Sight sight = {0, mask.shape[0]};
    while (sight.first < row && values[sight.first] == Attention::HIDDEN) sight.first++;
    while (sight.end > row + 1 && values[sight.end - 1] == Attention::HIDDEN) sight.end--;
    return sight;
}

inline View part_of(View view, int axis, int64_t first, int64_t end) {
    view.data += first * (axis ? view.stride[axis] : sizeof(Attention::HIDDEN));
    view.shape[axis] = end - first;
    return view;
}

// Returns the attention of the input that begins at `first_row`, over only the positions that it sees.
inline Attention input_from(const Attention & op, int64_t first_row) {
    Sight all = sight_of(op.mask, first_row);
    int64_t end_row = first_row + 1;
    for (; end_row < op.queries.shape[1]; end_row++) {
        const Sight next = sight_of(op.mask, end_row);
        if (next.first >= all.end) break;
        all = {std::min(all.first, next.first), std::max(all.end, next.end)};
    }
    Attention input = op;
    input.queries = part_of(op.queries, 1, first_row, end_row);
    input.output = part_of(op.output, 2, first_row, end_row);
    input.keys = part_of(op.keys, 1, all.first, all.end);
    input.values = part_of(op.values, 1, all.first, all.end);
    input.mask = part_of(part_of(op.mask, 1, first_row, end_row), 0, all.first, all.end);
    return input;
}

}  // namespace paceline::ISA
