// Prints the latency and bandwidth of all_sum on float32 by size.

#include <algorithm>
#include <vector>

#include "common.h"

namespace {

using brazen::comm::Group;

constexpr int kRounds = 5;

/// Seconds for each call, on the slowest rank.
double time_calls(const Group& group, const std::vector<float>& in, std::vector<float>& out,
                  int calls) {
  group.barrier();
  const double start = seconds();
  for (int i = 0; i < calls; ++i) {
    group.all_sum(in.data(), out.data(), in.size() * sizeof(float), brazen::float32);
  }
  double each = (seconds() - start) / calls;
  group.all_max(&each, &each, sizeof each, brazen::float64);
  return each;
}

/// The median of some rounds that together last about `budget` seconds.
double latency(const Group& group, size_t count, double budget) {
  const std::vector<float> in(count, static_cast<float>(group.rank() + 1));
  std::vector<float> out(count);
  time_calls(group, in, out, 1);
  const double calls = std::clamp(budget / kRounds / time_calls(group, in, out, 2), 1.0, 1e5);
  std::vector<double> rounds(kRounds);
  for (double& round : rounds) round = time_calls(group, in, out, static_cast<int>(calls));
  const float expected = static_cast<float>(group.size() * (group.size() + 1)) / 2;
  if (std::ranges::count(out, expected) != count) throw std::runtime_error("The sum is wrong.");
  std::ranges::sort(rounds);
  return rounds[kRounds / 2];
}

void measure(const Options& options) {
  constexpr uint64_t kLargest = uint64_t{1} << 40;
  const size_t first = options.number('b', 4, 4, kLargest) / sizeof(float) * sizeof(float);
  const size_t last = options.number('e', std::max<size_t>(first, 64 << 20), first, kLargest);
  const double budget = options.number('t', 200, 1) * 1e-3;
  const Group group = brazen::comm::init();
  if (group.rank() == 0) {
    std::printf("all_sum of float32 on %d ranks (%s)\n%12s %14s %10s %10s\n", group.size(),
                group.backend().empty() ? "not launched" : std::string(group.backend()).c_str(),
                "Bytes", "Latency, us", "GB/s", "Bus GB/s");
  }
  for (size_t bytes = first; bytes <= last; bytes *= 4) {
    const double each = latency(group, bytes / sizeof(float), budget);
    // The bus rate counts what each rank must send, so it compares across numbers of ranks.
    const double rate = bytes / each / 1e9, bus = rate * 2 * (group.size() - 1) / group.size();
    if (group.rank() != 0) continue;
    std::printf("%12zu %14.2f %10.3f %10.3f\n", bytes, each * 1e6, rate, bus);
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(argc, argv, "b:e:t:",
                     "allreduce_bench [-b FIRST_BYTES] [-e LAST_BYTES] [-t MILLISECONDS_PER_SIZE]",
                     measure);
}
