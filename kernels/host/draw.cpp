// Draws a token from a few candidates: top-k, top-p and min-p, and then a race with keyed Gumbel noise.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <vector>

#include "ggml.h"
#include "host/host.h"

namespace paceline {
namespace {

// One step of SplitMix64.
uint64_t random_bits(uint64_t key, uint64_t token) {
    constexpr uint64_t GOLDEN = 0x9E3779B97F4A7C15;
    uint64_t x = token * GOLDEN + key + GOLDEN;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
}

// This is the noise of sampling/noise.py, if it is given the first 52 bits.
double gumbel(uint64_t first_bits, int n_bits) {
    return -std::log(-std::log(std::ldexp(double(first_bits) + 0.5, -n_bits)));
}

// Returns how many of the logits pass the filters. Any filter that is on needs them sorted best first.
int64_t count_kept(const Filters & filters, const double * logits, int64_t size, double best) {
    int64_t count = filters.top_k > 0 ? std::min(filters.top_k, size) : size;
    if (filters.top_p < 1) {
        std::vector<double> masses(logits, logits + count);
        for (double & mass : masses) mass = std::exp(mass - best);
        std::partial_sum(masses.begin(), masses.end(), masses.begin());
        count = std::lower_bound(masses.begin(), masses.end(), filters.top_p * masses.back()) -
                masses.begin() + 1;
    }
    const double floor = filters.min_p > 0 ? best + std::log(std::min(filters.min_p, 1.0))
                                           : std::numeric_limits<float>::lowest();
    while (count > 1 && logits[count - 1] < floor) count--;
    return count;
}

}  // namespace

Drawn draw(std::span<const int64_t> tokens, std::span<const double> logits, const Filters & filters,
           uint64_t key) {
    const double best = logits.empty() ? NAN : *std::max_element(logits.begin(), logits.end());
    if (!std::isfinite(best)) return {};

    std::vector<double> scores(logits.begin(),
                               logits.begin() + count_kept(filters, logits.data(), logits.size(), best));
    for (size_t at = 0; filters.temperature > 0 && at < scores.size(); at++)
        scores[at] += filters.temperature * gumbel(random_bits(key, tokens[at]) >> 12, 52);
    const auto winner = std::max_element(scores.begin(), scores.end());
    double rivalry = 0;
    for (const double score : scores) rivalry += std::exp(score - *winner);
    return {winner - scores.begin(), int64_t(scores.size()), rivalry >= 1 ? 1 / rivalry : 0};
}

void rough_noise(uint64_t key, uint64_t first, std::span<uint16_t> noise) {
    constexpr int N_BITS = 12;
    static const std::vector<uint16_t> by_bits = [] {
        std::vector<uint16_t> table(1 << N_BITS);
        for (size_t bits = 0; bits < table.size(); bits++)
            table[bits] = ggml_fp32_to_fp16(gumbel(bits, N_BITS));
        return table;
    }();
    for (size_t at = 0; at < noise.size(); at++)
        noise[at] = by_bits[random_bits(key, first + at) >> (64 - N_BITS)];
}

}  // namespace paceline
