// Draws a token from a few candidates: top-k, top-p and min-p, and then a race with keyed Gumbel noise.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <vector>

namespace {

// native/draw.py packs this. The candidates' logits and then their ids follow it in memory.
struct Request {
    int64_t top_k;
    double top_p, min_p, temperature;
    uint64_t key;
    int64_t size;
};

struct Result {
    int64_t place, n_kept;
    double confidence;
};

// This is the noise of sampling/noise.py, from one step of SplitMix64.
double gumbel(uint64_t key, uint64_t token) {
    constexpr uint64_t GOLDEN = 0x9E3779B97F4A7C15;
    uint64_t x = token * GOLDEN + key + GOLDEN;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return -std::log(-std::log((double((x ^ (x >> 31)) >> 12) + 0.5) * 0x1p-52));
}

// Returns how many of the logits pass the filters. Any filter that is on needs them sorted best first.
int64_t count_kept(const Request & request, const double * logits, double best) {
    int64_t count = request.top_k > 0 ? std::min(request.top_k, request.size) : request.size;
    if (request.top_p < 1) {
        std::vector<double> masses(logits, logits + count);
        for (double & mass : masses) mass = std::exp(mass - best);
        std::partial_sum(masses.begin(), masses.end(), masses.begin());
        count = std::lower_bound(masses.begin(), masses.end(), request.top_p * masses.back()) -
                masses.begin() + 1;
    }
    const double floor = request.min_p > 0 ? best + std::log(std::min(request.min_p, 1.0))
                                           : std::numeric_limits<float>::lowest();
    while (count > 1 && logits[count - 1] < floor) count--;
    return count;
}

}  // namespace

// No candidate is kept if the best logit is not a finite number.
extern "C" __attribute__((visibility("default"))) void paceline_draw(const Request * request,
                                                                     Result * result) {
    const auto * logits = reinterpret_cast<const double *>(request + 1);
    const auto * tokens = reinterpret_cast<const int64_t *>(logits + request->size);
    const double best = request->size ? *std::max_element(logits, logits + request->size) : NAN;
    *result = {};
    if (!std::isfinite(best)) return;

    std::vector<double> scores(logits, logits + count_kept(*request, logits, best));
    for (size_t at = 0; request->temperature > 0 && at < scores.size(); at++)
        scores[at] += request->temperature * gumbel(request->key, tokens[at]);
    const auto winner = std::max_element(scores.begin(), scores.end());
    double rivalry = 0;
    for (const double score : scores) rivalry += std::exp(score - *winner);
    *result = {winner - scores.begin(), int64_t(scores.size()), rivalry >= 1 ? 1 / rivalry : 0};
}
