// Attention for a few rows over a deep cache in q8_0 or q4_0, which is read once and as it lies.
//
// A query is one head of one row. A block of threads takes a group of the queries that share a head of the cache,
// and a split of the mask's columns: every `n_splits`-th tile of them. `merge` then joins the splits.
// Scores are in powers of two. Lane 4g + t of a warp keeps those of queries 2t and 2t + 1 of each eight.
#pragma once

#include <cmath>

#include "cache_formats.h"

namespace paceline::cuda {

constexpr int WARP = 32, N_WARPS = 4, N_THREADS = N_WARPS * WARP;
constexpr int WARP_COLUMNS = 16, TILE = N_WARPS * WARP_COLUMNS;
constexpr int MOST_EIGHTS = 4;  // of queries, in a group
constexpr float LOG2_E = 1.44269504f, LOWEST = -1e30f;
constexpr Halves BOTH_HIDDEN = 0xfc00fc00;  // minus infinity

// The cache is copied in pieces of this size, to which its rows must be aligned.
constexpr int copy_bytes(int head_size) { return head_size / 16; }

// The strides are in bytes, and are 0 along an axis that is shared.
struct Operand {
    const char * data;
    int64_t row_stride, head_stride, sequence_stride;

    DEVICE const char * at(int64_t row, int head, int sequence) const {
        return data + row * row_stride + head * head_stride + sequence * sequence_stride;
    }
};

struct Attention {
    Operand queries, keys, values, mask;  // Queries are floats, and the mask is halves.
    const int32_t *
        cells;       // [sequence][column]: the cache's row, or negative for none. If null, it is the column.
    float * output;  // [sequence][row][head][value]
    int size, n_rows, n_heads, n_key_heads, n_sequences, n_columns;
    float scale;

    int n_splits = 1;
    float * parts =
        nullptr;  // [sequence][row][head][split]: `size` weighted sums, then the greatest score and the weights' sum

    HOST_TOO int n_sharing() const { return n_heads / n_key_heads; }
    HOST_TOO int n_queries() const { return n_rows * n_sharing(); }  // for each head of the cache
    HOST_TOO int n_groups() const { return (n_queries() - 1) / (8 * MOST_EIGHTS) + 1; }
    HOST_TOO int n_eights() const { return (n_queries() - 1) / (8 * n_groups()) + 1; }
    HOST_TOO int n_outputs() const { return n_sequences * n_rows * n_heads; }
    HOST_TOO int n_blocks_of_a_split() const { return n_groups() * n_key_heads * n_sequences; }
    HOST_TOO int part_floats() const { return size + 4; }  // It keeps them aligned.
};

struct alignas(16) FourFloats {
    float values[4];
};

DEVICE float sum_over_g(float own) {
    UNROLL
    for (int apart = 4; apart < WARP; apart *= 2) own += from_lane(own, thread_index() % WARP ^ apart);
    return own;
}

template <class KeyFormat, class ValueFormat, int SIZE, int N_EIGHTS> class Split {
    template <class Format> static constexpr int ROW_WORDS = SIZE / BLOCK_VALUES * Format::BLOCK_BYTES / 4;
    static constexpr int COPY_BYTES = copy_bytes(SIZE);
    static constexpr int LANE_VALUES = SIZE / 32;  // Each of the 8 values of g in each warp sums this many.

    struct alignas(16) EightHalves {
        Halves pairs[4];
    };
    struct alignas(8) FourHalves {
        Halves pairs[2];
    };

public:
    struct Shared {
        EightHalves queries[N_EIGHTS][SIZE / 32][WARP];  // as each lane multiplies them
        alignas(16) uint32_t keys[TILE * ROW_WORDS<KeyFormat>], values[TILE * ROW_WORDS<ValueFormat>];
        FourHalves weights[8 * N_EIGHTS][TILE / 4 + 4];  // The padding spreads the queries over the banks.
        float by_warp[8 * N_EIGHTS][N_WARPS];
    };

    // Blocks that read the same part of the cache are neighbours, so that the later ones find it in L2.
    DEVICE Split(const Attention & op, Shared & shared, int block)
        : op(op),
          shared(shared),
          first_query(block % op.n_groups() * 8 * N_EIGHTS),
          key_head(block / op.n_groups() % op.n_key_heads),
          sequence(block / op.n_groups() / op.n_key_heads % op.n_sequences),
          split(block / op.n_blocks_of_a_split()) {}

    // A tile's values arrive while its keys are multiplied, and the next keys while its values are.
    DEVICE void run() {
        const int step = op.n_splits * TILE, end = end_of_sight();
        int cell = cell_of_lane(split * TILE, end);
        copy_rows<KeyFormat>(op.keys, cell, shared.keys);
        load_queries();
        for (int start = split * TILE; start < end; start += step) {
            wait_for_block();
            copy_rows<ValueFormat>(op.values, cell, shared.values);
            cell = cell_of_lane(start + step, end);
            float scores[N_EIGHTS][4] = {};
            Halves mask[N_EIGHTS][2];
            for_each_query([&](int eight, int i, int) { mask[eight][i] = masks[eight][i][start / 2]; });
            finish_all_copies_but_last_batch();
            wait_for_warp();
            multiply_keys(scores);
            wait_for_warp();
            copy_rows<KeyFormat>(op.keys, cell, shared.keys);
            weigh(scores, mask);
            finish_all_copies_but_last_batch();
            wait_for_block();
            multiply_values();
        }
        store_part();
    }

private:
    const Attention & op;
    Shared & shared;
    const int first_query, key_head, sequence, split;
    const int warp = thread_index() / WARP, lane = thread_index() % WARP, g = lane / 4, t = lane % 4;
    // The lane scores this column of a tile and the next, and sums the values from `first_value` on.
    const int column = warp * WARP_COLUMNS + 2 * g, first_value = (N_WARPS * g + warp) * LANE_VALUES;

    const Halves * masks[N_EIGHTS][2];  // at the lane's columns of the first tile
    float greatest[N_EIGHTS][2], total[N_EIGHTS][2], sums[N_EIGHTS][LANE_VALUES / 2][4] = {};

    template <class Visit> DEVICE void for_each_query(Visit visit) const {
        UNROLL
        for (int eight = 0; eight < N_EIGHTS; eight++) {
            UNROLL
            for (int i = 0; i < 2; i++) visit(eight, i, 8 * eight + 2 * t + i);
        }
    }

    // The last query also fills any places that the group has left.
    DEVICE int real(int query) const {
        return first_query + query < op.n_queries() ? first_query + query : op.n_queries() - 1;
    }
    DEVICE int row_of(int query) const { return real(query) / op.n_sharing(); }
    DEVICE int head_of(int query) const { return key_head * op.n_sharing() + real(query) % op.n_sharing(); }
    DEVICE const Halves * mask_of(int row) const {
        return reinterpret_cast<const Halves *>(op.mask.at(row, 0, sequence));
    }

    // Returns the column after the split's last tile that any row sees. A short sequence is padded to the longest.
    DEVICE int end_of_sight() const {
        const int n_tiles = (op.n_columns / TILE - split + op.n_splits - 1) / op.n_splits;
        for (int tile = split + (n_tiles - 1) * op.n_splits; tile >= 0; tile -= op.n_splits) {
            bool sees = false;
            for (int row = warp; row < op.n_rows; row += N_WARPS)
                sees |= mask_of(row)[tile * TILE / 2 + lane] != BOTH_HIDDEN;
            if (any_in_block(sees)) return (tile + 1) * TILE;
        }
        return 0;
    }

    DEVICE int cell_of_lane(int start, int end) const {
        const int own = start + warp * WARP_COLUMNS + lane % WARP_COLUMNS;
        return start >= end ? -1 : op.cells ? op.cells[int64_t(sequence) * op.n_columns + own] : own;
    }

    // Each warp copies the rows of its own columns.
    template <class Format>
    DEVICE void copy_rows(const Operand & cache, int own_cell, uint32_t * tile) const {
        constexpr int ROW_PIECES = 4 * ROW_WORDS<Format> / COPY_BYTES, N_PIECES = WARP_COLUMNS * ROW_PIECES;
        char * const to = reinterpret_cast<char *>(tile) + warp * N_PIECES * COPY_BYTES;
        const char * const first_row = cache.at(0, key_head, sequence);
        UNROLL
        for (int first = 0; first < N_PIECES; first += WARP) {
            const int piece = first + lane, cell = from_lane(own_cell, piece / ROW_PIECES);
            const char * row = first_row + (cell < 0 ? 0 : cell) * cache.row_stride;
            if (piece < N_PIECES)
                start_copy<COPY_BYTES>(to + piece * COPY_BYTES, row + piece % ROW_PIECES * COPY_BYTES,
                                       cell >= 0);
        }
        close_copies();
    }

    // A product does not depend on the order of its terms, so lane 4g + t takes quarter t of each key and query.
    DEVICE void load_queries() {
        const float scale = op.scale * LOG2_E;
        UNROLL
        for (int eight = 0; eight < N_EIGHTS; eight++) {
            const char * query = op.queries.at(row_of(8 * eight + g), head_of(8 * eight + g), sequence);
            UNROLL
            for (int first = 0; first < SIZE / 32; first += N_WARPS) {
                const float * from =
                    reinterpret_cast<const float *>(query) + t * SIZE / 4 + 8 * (first + warp);
                EightHalves scaled;
                UNROLL
                for (int i = 0; i < 4; i++)
                    scaled.pairs[i] = halves_of(scale * from[2 * i], scale * from[2 * i + 1]);
                shared.queries[eight][first + warp][lane] = scaled;
            }
        }
        for_each_query([&](int eight, int i, int query) {
            masks[eight][i] = mask_of(row_of(query)) + column / 2;
            greatest[eight][i] = LOWEST, total[eight][i] = 0;
        });
    }

    DEVICE void multiply_keys(float (&scores)[N_EIGHTS][4]) const {
        const uint32_t * const row = shared.keys + column * ROW_WORDS<KeyFormat>;
        UNROLL
        for (int first = 0; first < SIZE / 4; first += BLOCK_VALUES) {
            const Codes<KeyFormat> keys[] = {{row, t * (SIZE / 4) + first},
                                             {row + ROW_WORDS<KeyFormat>, t * (SIZE / 4) + first}};
            UNROLL
            for (int offset = 0; offset < BLOCK_VALUES; offset += 8) {
                Halves a[2][4];
                UNROLL
                for (int i = 0; i < 2; i++) {
                    UNROLL
                    for (int key = 0; key < 2; key++)
                        decode<KeyFormat>(keys[key].at(offset + 4 * i), keys[key].scale, a[i][key],
                                          a[i][key + 2]);
                }
                UNROLL
                for (int eight = 0; eight < N_EIGHTS; eight++) {
                    const EightHalves b = shared.queries[eight][(first + offset) / 8][lane];
                    multiply_add(scores[eight], a[0], b.pairs[0], b.pairs[1]);
                    multiply_add(scores[eight], a[1], b.pairs[2], b.pairs[3]);
                }
            }
        }
    }

    // One step of a running softmax: what has been summed fades by as much as the greatest score has grown.
    DEVICE void weigh(float (&scores)[N_EIGHTS][4], const Halves (&mask)[N_EIGHTS][2]) {
        for_each_query([&](int eight, int i, int query) {
            scores[eight][i] += LOG2_E * first_of(mask[eight][i]);
            scores[eight][i + 2] += LOG2_E * second_of(mask[eight][i]);
            float most = fmaxf(scores[eight][i], scores[eight][i + 2]);
            UNROLL
            for (int apart = 4; apart < WARP; apart *= 2) most = fmaxf(most, from_lane(most, lane ^ apart));
            if (g == 0) shared.by_warp[query][warp] = most;
        });
        wait_for_block();
        for_each_query([&](int eight, int i, int query) {
            float most = greatest[eight][i];
            UNROLL
            for (int other = 0; other < N_WARPS; other++) most = fmaxf(most, shared.by_warp[query][other]);
            const float fading = exp2f(greatest[eight][i] - most);
            const float first = exp2f(scores[eight][i] - most), second = exp2f(scores[eight][i + 2] - most);
            shared.weights[query][column / 4].pairs[g % 2] = halves_of(first, second);
            greatest[eight][i] = most, total[eight][i] = fading * total[eight][i] + first + second;
            UNROLL
            for (int pair = 0; pair < LANE_VALUES / 2; pair++)
                sums[eight][pair][i] *= fading, sums[eight][pair][i + 2] *= fading;
        });
    }

    // Lane 4g + t takes four neighbouring columns of each sixteen, and pairs their codes value by value.
    DEVICE void multiply_values() {
        constexpr int WORDS = ROW_WORDS<ValueFormat>;
        UNROLL
        for (int first = 0; first < TILE; first += 16) {
            const uint32_t * const row = shared.values + (first + 4 * t) * WORDS;
            const Codes<ValueFormat> values[][2] = {
                {{row, first_value}, {row + WORDS, first_value}},
                {{row + 2 * WORDS, first_value}, {row + 3 * WORDS, first_value}}};
            Halves a[LANE_VALUES / 2][4];
            UNROLL
            for (int i = 0; i < 2; i++) {
                const Halves scales = pick_bytes(values[i][0].scale, values[i][1].scale, 0x5410);
                UNROLL
                for (int offset = 0; offset < LANE_VALUES; offset += 4) {
                    const uint32_t left = values[i][0].at(offset), right = values[i][1].at(offset);
                    Halves *low = a[offset / 2] + 2 * i, *high = a[offset / 2 + 1] + 2 * i;
                    decode<ValueFormat>(pick_bytes(left, right, 0x5140), scales, low[0], low[1]);
                    decode<ValueFormat>(pick_bytes(left, right, 0x7362), scales, high[0], high[1]);
                }
            }
            UNROLL
            for (int eight = 0; eight < N_EIGHTS; eight++) {
                const FourHalves b = shared.weights[8 * eight + g][first / 4 + t];
                UNROLL
                for (int pair = 0; pair < LANE_VALUES / 2; pair++)
                    multiply_add(sums[eight][pair], a[pair], b.pairs[0], b.pairs[1]);
            }
        }
    }

    DEVICE void store_part() {
        for_each_query([&](int eight, int i, int query) {
            const float sum = sum_over_g(total[eight][i]);
            if (g == 0) shared.by_warp[query][warp] = sum;
        });
        wait_for_block();
        for_each_query([&](int eight, int i, int query) {
            if (first_query + query >= op.n_queries()) return;
            const int64_t output = (sequence * op.n_rows + row_of(query)) * op.n_heads + head_of(query);
            float * const part = op.parts + (output * op.n_splits + split) * op.part_floats();
            UNROLL
            for (int pair = 0; pair < LANE_VALUES / 2; pair += 2) {
                const float *low = sums[eight][pair] + i, *high = sums[eight][pair + 1] + i;
                *reinterpret_cast<FourFloats *>(part + first_value + 2 * pair) = {low[0], low[2], high[0],
                                                                                  high[2]};
            }
            if (first_value > 0) return;
            float sum = 0;
            UNROLL
            for (int other = 0; other < N_WARPS; other++) sum += shared.by_warp[query][other];
            part[SIZE] = greatest[eight][i], part[SIZE + 1] = sum;
        });
    }
};

// Each warp joins the splits of 16 values of one output: lane 4g + t takes every eighth split, for four values.
// A row that sees nothing gets zeros.
constexpr int MERGED_BY_A_BLOCK = 16 * N_WARPS;

DEVICE void merge(const Attention & op, int block) {
    const int lane = thread_index() % WARP;
    const int64_t place = int64_t(block) * MERGED_BY_A_BLOCK + thread_index() / WARP * 16 + lane % 4 * 4;
    const float * const parts = op.parts + place / op.size * op.n_splits * op.part_floats();
    float greatest = LOWEST, total = 0;
    for (int split = lane; split < op.n_splits; split += WARP)
        greatest = fmaxf(greatest, parts[split * op.part_floats() + op.size]);
    UNROLL
    for (int apart = 1; apart < WARP; apart *= 2)
        greatest = fmaxf(greatest, from_lane(greatest, lane ^ apart));
    FourFloats sums = {};
    for (int split = lane / 4; split < op.n_splits; split += 8) {
        const float * const part = parts + split * op.part_floats();
        const FourFloats more = *reinterpret_cast<const FourFloats *>(part + place % op.size);
        const float weight = exp2f(part[op.size] - greatest);
        total += weight * part[op.size + 1];
        UNROLL
        for (int i = 0; i < 4; i++) sums.values[i] += weight * more.values[i];
    }
    total = sum_over_g(total);
    UNROLL
    for (int i = 0; i < 4; i++) {
        const float sum = sum_over_g(sums.values[i]);
        if (lane < 4) op.output[place + i] = total == 0 ? 0 : sum / total;
    }
}

template <class Type> struct Tag {
    using type = Type;
};

// Calls `use` with a `Tag` of the `Split` for these formats. The size must be 128 or 256.
template <class KeyFormat, class ValueFormat, int N_EIGHTS = 1, class Use>
void with_split_of(const Attention & op, Use use) {
    if constexpr (N_EIGHTS < MOST_EIGHTS) {
        if (op.n_eights() > N_EIGHTS) return with_split_of<KeyFormat, ValueFormat, N_EIGHTS + 1>(op, use);
    }
    if (op.size == 128) use(Tag<Split<KeyFormat, ValueFormat, 128, N_EIGHTS>>());
    else use(Tag<Split<KeyFormat, ValueFormat, 256, N_EIGHTS>>());
}

// Keys need the precision more than values do, so there is no kernel for finer values than keys.
enum class Formats { Q8_0_Q8_0, Q8_0_Q4_0, Q4_0_Q4_0 };

template <class Use> void with_split(const Attention & op, Formats formats, Use use) {
    switch (formats) {
        case Formats::Q8_0_Q8_0: return with_split_of<Q8_0, Q8_0>(op, use);
        case Formats::Q8_0_Q4_0: return with_split_of<Q8_0, Q4_0>(op, use);
        case Formats::Q4_0_Q4_0: return with_split_of<Q4_0, Q4_0>(op, use);
    }
}

}  // namespace paceline::cuda
