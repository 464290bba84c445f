// Carving an operation's scratch memory into aligned arrays.
#pragma once

#include <cstddef>
#include <cstdint>

namespace paceline {

// Over a null base it only counts, so one function both sizes a layout and makes it.
class Arena {
public:
    explicit Arena(void * base = nullptr) : start(uintptr_t(base)), next(start) {}

    template <class T> T * take(size_t count) {
        const uintptr_t at = (next + LINE - 1) / LINE * LINE;
        next = at + count * sizeof(T);
        return reinterpret_cast<T *>(at);
    }

    // Enough for what was taken, wherever the memory starts.
    size_t bytes() const { return next - start + LINE; }

private:
    static constexpr size_t LINE = 64;
    uintptr_t start, next;
};

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace paceline
