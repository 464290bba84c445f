// Work at load time has no team of ggml's, so it starts threads of its own.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace paceline {

inline int n_loading_threads = 1;

// Runs `task(i)` once for every i below `count`.
template <class Task> void in_parallel(int64_t count, Task && task) {
    std::atomic<int64_t> next = 0;
    const auto work = [&] {
        for (int64_t i; (i = next++) < count;) task(i);
    };
    std::vector<std::thread> helpers;
    for (int64_t i = 1; i < std::min<int64_t>(n_loading_threads, count); i++) helpers.emplace_back(work);
    work();
    for (std::thread & helper : helpers) helper.join();
}

}  // namespace paceline
