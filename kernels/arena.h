// An arena divides an operation's scratch memory into arrays that are aligned to cache lines.
#pragma once

#include <cstddef>
#include <cstdint>

namespace paceline {

// With a null base, an arena only counts bytes, so the same code can both measure a layout and build it.
class Arena {
public:
    explicit Arena(void * base = nullptr) : start(uintptr_t(base)), next(start) {}

    template <class T> T * take(size_t count) {
        const uintptr_t at = (next + LINE - 1) / LINE * LINE;
        next = at + count * sizeof(T);
        return reinterpret_cast<T *>(at);
    }

    // Returns a size that holds everything taken so far, whatever the alignment of the base.
    size_t bytes() const { return next - start + LINE; }

private:
    static constexpr size_t LINE = 64;
    uintptr_t start, next;
};

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace paceline
