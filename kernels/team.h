// A team is the set of threads that compute one operation and divide its work among them.
#pragma once

#include <atomic>
#include <cstdint>

namespace paceline {

constexpr int MAX_THREADS = 1024;

// A backlog is the range of tasks in one thread's share that nobody has started. The low 32 bits hold
// the first task, and the high 32 bits hold the end of the range.
struct alignas(64) Backlog {
    std::atomic<uint64_t> range{0};
};

struct Team {
    int rank, size;
    int planned_size;    // The scratch memory was sized for this many threads. OpenMP may grant fewer.
    Backlog * backlogs;  // Each thread has one. All are empty between operations.
    void (*barrier)(void *);
    void * pool;

    void wait_for_all() const { barrier(pool); }

    // Runs `task(i)` once for every i below `count`, over the whole team. A thread first works
    // through its own contiguous share, which keeps its reads in one stream. It then takes tasks from
    // the far end of slower threads' shares. The team must meet at a barrier between two calls.
    template <class Task> void share(int64_t count, Task && task) const {
        const uint64_t first = count * rank / size, end = count * (rank + 1) / size;
        backlogs[rank].range.store(end << 32 | first, std::memory_order_relaxed);
        for (int step = 0; step < size && step <= MAX_HELPED; step++) {
            Backlog & backlog = backlogs[(rank + step) % size];
            for (int64_t i; (i = take(backlog, step == 0)) >= 0;) task(i);
        }
    }

private:
    // A thread helps at most this many others, because each look at another's backlog is a cache miss.
    static constexpr int MAX_HELPED = 4;

    static int64_t take(Backlog & backlog, bool from_front) {
        uint64_t range = backlog.range.load(std::memory_order_relaxed);
        while (uint32_t(range) < range >> 32) {
            const uint64_t rest = from_front ? range + 1 : range - (uint64_t(1) << 32);
            if (backlog.range.compare_exchange_weak(range, rest, std::memory_order_relaxed)) {
                return from_front ? uint32_t(range) : rest >> 32;
            }
        }
        return -1;
    }
};

}  // namespace paceline
