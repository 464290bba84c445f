// Notes where each byte of a slot's saved state would come from, so that a part can be copied by itself.
// libllama's own functions copy a whole sequence, which is gigabytes for a long text.
#include <algorithm>
#include <cstring>

#include "binding.h"
#include "llama-io.h"

namespace paceline::binding {
namespace {

class Outline : public llama_io_write_i {
public:
    // The state begins with `header`.
    Outline(llama_context * context, llama_seq_id slot, nb::bytes header) {
        write(header.data(), header.size());
        nb::gil_scoped_release released;
        llama_synchronize(context);
        if (llama_memory_i * cache = llama_get_memory(context)) cache->state_write(*this, slot, 0);
    }

    void write(const void * source, size_t size) override {
        if (pieces_.empty() || pieces_.back().tensor) pieces_.push_back({size_, nullptr, plain_.size(), 0});
        const auto * bytes = static_cast<const char *>(source);
        plain_.insert(plain_.end(), bytes, bytes + size);
        pieces_.back().size += size;
        size_ += size;
    }

    void write_tensor(ggml_tensor * tensor, size_t offset, size_t size) override {
        pieces_.push_back({size_, tensor, offset, size});
        size_ += size;
    }

    size_t n_bytes() override { return size_; }

    // Copies these ranges of the state, one after another.
    void read(Array<const int64_t> starts, Array<const int64_t> lengths, Array<uint8_t> bytes) const {
        nb::gil_scoped_release released;
        uint8_t * const into = bytes.data();
        std::vector<const ggml_tensor *> tensors;
        std::vector<size_t> offsets, sizes, places;
        size_t place = 0;
        for (size_t range = 0; range < starts.size(); range++) {
            size_t at = starts.data()[range];
            const size_t stop = at + lengths.data()[range];
            const auto ends_before = [at](const Piece & piece) { return piece.start + piece.size <= at; };
            auto piece = std::partition_point(pieces_.begin(), pieces_.end(), ends_before);
            for (; at < stop && piece != pieces_.end(); piece++) {
                const size_t offset = piece->offset + at - piece->start;
                const size_t size = std::min(stop, piece->start + piece->size) - at;
                if (piece->tensor) {
                    tensors.push_back(piece->tensor);
                    offsets.push_back(offset);
                    sizes.push_back(size);
                    places.push_back(place);
                } else {
                    std::memcpy(into + place, plain_.data() + offset, size);
                }
                at += size;
                place += size;
            }
        }
        ggml_backend_tensor_get_n(tensors.data(), into, offsets.data(), sizes.data(), places.data(),
                                  tensors.size());
    }

private:
    struct Piece {
        size_t start;                // in the state
        const ggml_tensor * tensor;  // If it is null, `offset` is in `plain_`.
        size_t offset, size;
    };

    std::vector<Piece> pieces_;
    std::vector<char> plain_;
    size_t size_ = 0;
};

}  // namespace

void add_outline(nb::module_ & module) {
    nb::class_<Outline>(module, "Outline")
        .def(nb::init<llama_context *, llama_seq_id, nb::bytes>())
        .def("__len__", &Outline::n_bytes)
        .def("read", &Outline::read);
}

}  // namespace paceline::binding
