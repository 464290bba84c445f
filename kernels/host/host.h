// These are the loops that run on the host between passes, where Python would be too slow.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace paceline {

// Returns the places of up to `count` values, best first. Ties go to the lower place. Minus infinity and NaN
// are left out.
std::vector<int64_t> top(std::span<const float> values, int64_t count);

struct Filters {
    int64_t top_k;
    double top_p, min_p, temperature;
};

struct Drawn {
    int64_t place, n_kept;
    double confidence;
};

// No candidate is kept if the best logit is not a finite number.
Drawn draw(std::span<const int64_t> tokens, std::span<const double> logits, const Filters &, uint64_t key);

// Writes the noise of the tokens from `first` on, as half-precision floats and to within about a hundredth.
void rough_noise(uint64_t key, uint64_t first, std::span<uint16_t> noise);

// Reads all of the memory as fast as one thread can. The result only keeps the reads from being left out.
int read_through(const uint8_t * memory, size_t size);

}  // namespace paceline
