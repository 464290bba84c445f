// What kernels/cuda/device.cuh gives, on a CPU. A block's threads are coroutines, and each runs until it must wait.
//
// A copy into shared memory spoils its place at once and lands as late as it may, so a missing wait shows.
#pragma once

#include <ucontext.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

#define DEVICE inline
#define HOST_TOO
#define UNROLL

namespace paceline::cuda {

using Halves = uint32_t;

inline Halves halves_of(float first, float second) {
    return std::bit_cast<uint16_t>(_Float16(first)) | Halves(std::bit_cast<uint16_t>(_Float16(second))) << 16;
}
inline float first_of(Halves pair) { return std::bit_cast<_Float16>(uint16_t(pair)); }
inline float second_of(Halves pair) { return first_of(pair >> 16); }
inline Halves difference(Halves a, Halves b) {
    return halves_of(first_of(a) - first_of(b), second_of(a) - second_of(b));
}
inline Halves product(Halves a, Halves b) {
    return halves_of(first_of(a) * first_of(b), second_of(a) * second_of(b));
}

inline uint32_t pick_bytes(uint32_t a, uint32_t b, uint32_t picks) {
    uint32_t result = 0;
    for (int i = 0; i < 4; i++)
        result |= (((uint64_t(b) << 32 | a) >> 8 * (picks >> 4 * i & 7)) & 255) << 8 * i;
    return result;
}

namespace host {

constexpr int WARP = 32, N_THREADS = 128;

struct Copy {
    void * to;
    const void * from;  // or null, for zeros
    size_t size;
};

struct Thread {
    ucontext_t context;
    std::vector<char> stack = std::vector<char>(1 << 16);
    std::vector<std::vector<Copy>> batches;  // The last is open.
    uint32_t offered[6];
};

struct Barrier {
    int n_waiting = 0, n_passed = 0;
};

inline Thread threads[N_THREADS];
inline Barrier warp_barriers[N_THREADS / WARP], block_barrier;
inline ucontext_t scheduler;
inline int running, n_ended;
inline std::function<void()> kernel;

inline void wait_at(Barrier & barrier, int n_threads) {
    const int n_passed = barrier.n_passed;
    if (++barrier.n_waiting == n_threads) barrier = {0, n_passed + 1};
    while (barrier.n_passed == n_passed) swapcontext(&threads[running].context, &scheduler);
}

inline const uint32_t * offered_by(int lane) { return threads[running / WARP * WARP + lane % WARP].offered; }

// A warp runs as far as it can before the next has a turn, so that warps drift apart as they may on a card.
inline void run_block(std::function<void()> body) {
    static bool has_ended[N_THREADS];
    kernel = body, n_ended = 0;
    for (int i = 0; i < N_THREADS; i++) {
        Thread & thread = threads[i];
        getcontext(&thread.context);
        thread.context.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
        thread.context.uc_link = &scheduler, thread.batches = {{}}, has_ended[i] = false;
        makecontext(&thread.context, [] { kernel(), has_ended[running] = true, n_ended++; }, 0);
    }
    for (int warp = 0; n_ended < N_THREADS;) {
        const int n_passed = warp_barriers[warp].n_passed;
        for (running = warp * WARP; running < (warp + 1) * WARP; running++) {
            if (!has_ended[running]) swapcontext(&scheduler, &threads[running].context);
        }
        if (warp_barriers[warp].n_passed == n_passed) warp = (warp + 1) % (N_THREADS / WARP);
    }
}

}  // namespace host

inline int thread_index() { return host::running; }
inline void wait_for_warp() { host::wait_at(host::warp_barriers[host::running / host::WARP], host::WARP); }
inline void wait_for_block() { host::wait_at(host::block_barrier, host::N_THREADS); }

inline bool any_in_block(bool is_so) {
    host::threads[host::running].offered[0] = is_so;
    wait_for_block();
    for (const host::Thread & thread : host::threads) is_so |= thread.offered[0];
    wait_for_block();
    return is_so;
}

template <class Value> Value from_lane(Value own, int lane) {
    host::threads[host::running].offered[0] = std::bit_cast<uint32_t>(own);
    wait_for_warp();
    const Value other = std::bit_cast<Value>(host::offered_by(lane)[0]);
    wait_for_warp();
    return other;
}

inline void multiply_add(float (&sums)[4], const Halves (&a)[4], Halves b0, Halves b1) {
    const Halves own[] = {a[0], a[1], a[2], a[3], b0, b1};
    std::memcpy(host::threads[host::running].offered, own, sizeof own);
    wait_for_warp();
    const int g = host::running % host::WARP / 4, t = host::running % 4;
    for (int i = 0; i < 4; i++) {
        for (int pair = 0; pair < 8; pair++) {
            const Halves left = host::offered_by(4 * g + pair % 4)[i / 2 + pair / 4 * 2];
            const Halves right = host::offered_by(4 * (2 * t + i % 2) + pair % 4)[4 + pair / 4];
            sums[i] += first_of(left) * first_of(right) + second_of(left) * second_of(right);
        }
    }
    wait_for_warp();
}

template <int BYTES> void start_copy(void * to, const void * from, bool is_real) {
    if ((uintptr_t(to) | uintptr_t(from)) % BYTES) __builtin_trap();
    std::memset(to, 0xff, BYTES);
    host::threads[host::running].batches.back().push_back({to, is_real ? from : nullptr, BYTES});
}

inline void close_copies() { host::threads[host::running].batches.emplace_back(); }

inline void finish_all_copies_but_last_batch() {
    for (auto & batches = host::threads[host::running].batches; batches.size() > 2;
         batches.erase(batches.begin())) {
        for (const auto & [to, from, size] : batches.front())
            from ? std::memcpy(to, from, size) : std::memset(to, 0, size);
    }
}

}  // namespace paceline::cuda
