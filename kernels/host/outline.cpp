// Notes where each byte of a slot's saved state would come from, so that a part can be copied by itself.
// libllama's own functions copy a whole sequence, which is gigabytes for a long text.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <memory>
#include <vector>

namespace {

// This is `ggml_backend_tensor_get_n`.
using GetTensors = void (*)(const void * const * tensors, void * into, const size_t * offsets,
                            const size_t * sizes, const size_t * places, size_t count);

// Its virtual functions are those of libllama's `llama_io_write_i`, in the same order.
class Outline {
public:
    virtual ~Outline() = default;

    virtual void write(const void * source, size_t size) {
        if (pieces_.empty() || pieces_.back().tensor) pieces_.push_back({size_, nullptr, plain_.size(), 0});
        const auto * bytes = static_cast<const char *>(source);
        plain_.insert(plain_.end(), bytes, bytes + size);
        pieces_.back().size += size;
        size_ += size;
    }

    virtual void write_tensor(const void * tensor, size_t offset, size_t size) {
        pieces_.push_back({size_, tensor, offset, size});
        size_ += size;
    }

    virtual size_t n_bytes() { return size_; }

    void read(GetTensors get, const size_t * starts, const size_t * lengths, size_t count,
              char * into) const {
        std::vector<const void *> tensors;
        std::vector<size_t> offsets, sizes, places;
        size_t place = 0;
        for (size_t range = 0; range < count; range++) {
            size_t at = starts[range];
            const size_t stop = at + lengths[range];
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
        get(tensors.data(), into, offsets.data(), sizes.data(), places.data(), tensors.size());
    }

private:
    struct Piece {
        size_t start;         // in the state
        const void * tensor;  // If it is null, `offset` is in `plain_`.
        size_t offset, size;
    };

    std::vector<Piece> pieces_;
    std::vector<char> plain_;
    size_t size_ = 0;
};

// This is `llama_context::state_seq_write_data`.
using WriteState = size_t (*)(void * context, void * outline, int32_t slot, uint32_t flags);

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// The state begins with `header`. Returns null if libllama cannot write it.
void * paceline_outline_new(WriteState write, void * context, int32_t slot, const char * header,
                            size_t header_size, size_t * size) {
    try {
        auto outline = std::make_unique<Outline>();
        outline->write(header, header_size);
        *size = write(context, outline.get(), slot, 0);
        return outline.release();
    } catch (const std::exception &) {
        return nullptr;
    }
}

// Copies these ranges of the state, one after another.
void paceline_outline_read(const void * outline, GetTensors get, const size_t * starts,
                           const size_t * lengths, size_t count, char * into) {
    static_cast<const Outline *>(outline)->read(get, starts, lengths, count, into);
}

void paceline_outline_free(void * outline) { delete static_cast<Outline *>(outline); }
}
#pragma GCC visibility pop
