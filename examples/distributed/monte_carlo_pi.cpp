// Estimates pi from the share of random points that fall in a quarter circle. The ranks divide the
// points among them, and the estimate does not depend on how many ranks there are.

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <numbers>

#include "common.h"

namespace {

/// SplitMix64, which can jump to any place in its sequence.
uint64_t random_bits(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

bool is_hit(uint64_t bits) {
  const double x = (static_cast<uint32_t>(bits) + 0.5) * 0x1p-32;
  const double y = (static_cast<uint32_t>(bits >> 32) + 0.5) * 0x1p-32;
  return x * x + y * y < 1;
}

void estimate(const Options& options) {
  const uint64_t points = options.number('n', 100'000'000, 1);
  const uint64_t seed = options.number('s', 0);
  const brazen::comm::Group group = brazen::comm::init();
  const auto first_point = [&](uint64_t rank) {
    return points / group.size() * rank + std::min(rank, points % group.size());
  };

  group.barrier();
  const double start = seconds();
  uint64_t hits = 0;
  const uint64_t end = first_point(group.rank() + 1);
  for (uint64_t i = first_point(group.rank()); i < end; ++i) hits += is_hit(random_bits(seed, i));
  group.all_sum(&hits, &hits, sizeof hits, brazen::uint64);
  const double elapsed = seconds() - start;

  if (group.rank() != 0) return;
  const double pi = 4.0 * hits / points;
  std::printf("Ranks:    %d\nHits:     %" PRIu64 " of %" PRIu64 "\n", group.size(), hits, points);
  std::printf("Estimate: %.9f\nError:    %.3e\n", pi, std::abs(pi - std::numbers::pi));
  std::printf("Rate:     %.1f million points/s\n", points / elapsed / 1e6);
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(argc, argv, "n:s:", "monte_carlo_pi [-n POINTS] [-s SEED]", estimate);
}
