// Writes a pass's entries into libllama's batch, which would take Python three or four calls for each token.
#include <cstddef>
#include <cstdint>

namespace {

// This has the layout of libllama's `llama_embd`.
struct Row {
    const float * values;
    size_t n_rows, width;
};

// These are libllama's `llama_batch_ext_*` functions, in the order in which native/batch.py lists them.
struct BatchFunctions {
    void (*clear)(void * batch);
    int32_t (*add_token)(void * batch, int32_t slot, int32_t token);
    int32_t (*add)(void * batch, int32_t slot);
    int32_t (*add_embd_row)(void * batch, int32_t slot, int32_t device_row);
    bool (*set_pos)(void * batch, int32_t index, const int32_t * position);
    bool (*set_output_logits)(void * batch, int32_t index, bool is_wanted);
    bool (*set_row)(void * batch, int32_t index, Row hidden);
    bool (*set_embd_state_row)(void * batch, int32_t index, int32_t device_row);
};

struct Header {
    const BatchFunctions * functions;
    void * batch;
    int32_t n_entries, n_tokens;
    int32_t hidden_width;   // If it is not 0, each token has a hidden row on the host.
    int32_t n_device_rows;  // If it is not 0, each token has a hidden row on the device.
};

struct Entry {
    int32_t slot, position, n_tokens, n_outputs;
};

}  // namespace

// `header` is followed in memory by the entries, the tokens, the device rows and the hidden rows.
// libllama copies all that it is given. A fault shows when the batch is processed.
extern "C" __attribute__((visibility("default"))) void paceline_fill_batch(const Header * header) {
    const auto & [functions, batch, n_entries, n_tokens, hidden_width, n_device_rows] = *header;
    const auto * entries = reinterpret_cast<const Entry *>(header + 1);
    const auto * tokens = reinterpret_cast<const int32_t *>(entries + n_entries);
    const int32_t * device_rows = tokens + n_tokens;
    const auto * hidden = reinterpret_cast<const float *>(device_rows + n_device_rows);

    functions->clear(batch);
    size_t at = 0;
    for (const Entry * entry = entries; entry < entries + n_entries; entry++) {
        for (int32_t offset = 0; offset < entry->n_tokens; offset++, at++) {
            const bool has_token = tokens[at] >= 0;  // If not, there is only a row.
            const int32_t index = has_token ? functions->add_token(batch, entry->slot, tokens[at])
                                  : n_device_rows
                                      ? functions->add_embd_row(batch, entry->slot, device_rows[at])
                                      : functions->add(batch, entry->slot);
            // A model with several axes of position puts text at the same place on the first three.
            const int32_t position = entry->position + offset, axes[4] = {position, position, position, 0};
            functions->set_pos(batch, index, axes);
            if (offset >= entry->n_tokens - entry->n_outputs)
                functions->set_output_logits(batch, index, true);
            if (has_token && n_device_rows) functions->set_embd_state_row(batch, index, device_rows[at]);
            if (hidden_width)
                functions->set_row(batch, index, {hidden + at * hidden_width, 1, size_t(hidden_width)});
        }
    }
}
