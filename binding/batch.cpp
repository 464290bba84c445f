// libllama's batch, which is filled an entry at a time. libllama copies all that it is given.
#include "binding.h"

namespace paceline::binding {
namespace {

class Batch {
public:
    // To libllama, an MTP head's row is a token's state, and any other drafter's is its embedding.
    Batch(llama_context * context, bool is_head)
        : context(context),
          batch(llama_batch_ext_init(context)),
          set_row(is_head ? llama_batch_ext_set_embd_state : llama_batch_ext_set_embd_token) {}

    void clear() { llama_batch_ext_clear(batch); }
    void close() { llama_batch_ext_free(batch); }

    // A token may have a row on the host or on the device. A negative token stands for a row alone.
    // Any fault shows when the batch is run.
    void add(llama_seq_id slot, llama_pos position, const std::vector<llama_token> & tokens, size_t n_outputs,
             const std::vector<Array<const float>> & rows, const std::vector<int32_t> & device_rows) {
        const bool is_on_device = !device_rows.empty();
        for (size_t at = 0; at < tokens.size(); at++, position++) {
            const int32_t index = tokens[at] >= 0 ? llama_batch_ext_add_token(batch, slot, tokens[at])
                                  : is_on_device
                                      ? llama_batch_ext_add_embd_row(batch, slot, device_rows.at(at))
                                      : llama_batch_ext_add(batch, slot);
            // A model with several axes of position puts text at the same place on the first three.
            const llama_pos axes[4] = {position, position, position, 0};
            llama_batch_ext_set_pos(batch, index, axes);
            if (at + n_outputs >= tokens.size()) llama_batch_ext_set_output_logits(batch, index, true);
            if (tokens[at] >= 0 && is_on_device)
                llama_batch_ext_set_embd_state_row(batch, index, device_rows.at(at));
            if (!rows.empty()) set_row(batch, index, {rows.at(at).data(), 1, rows[at].size()});
        }
    }

    void set_axes(Array<const llama_pos> axes) {
        for (size_t index = 0; index < axes.size() / 4; index++)
            llama_batch_ext_set_pos(batch, index, axes.data() + 4 * index);
    }

    int run(bool encodes) {
        return llama_process(context, encodes ? LLAMA_PROCESS_TYPE_ENCODE : LLAMA_PROCESS_TYPE_DECODE, batch);
    }

private:
    llama_context * const context;
    llama_batch_ext * const batch;
    const decltype(&llama_batch_ext_set_embd_state) set_row;
};

}  // namespace

void add_batch(nb::module_ & module) {
    nb::class_<Batch>(module, "Batch")
        .def(nb::init<llama_context *, bool>())
        .def("clear", &Batch::clear)
        .def("add", &Batch::add)
        .def("set_axes", &Batch::set_axes)
        .def("run", &Batch::run, WithoutGil(), "Returns libllama's status.")
        .def("close", &Batch::close);
}

}  // namespace paceline::binding
