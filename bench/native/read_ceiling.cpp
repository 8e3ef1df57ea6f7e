// Prints the fastest rate, in GB/s, at which THREADS threads can read main memory. Decoding reads
// every weight once per token, so this bounds it. Usage: read_ceiling THREADS

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

// Reading one word fetches the whole cache line, whatever the width of the processor's vectors.
struct alignas(64) Line {
  std::uint64_t word;
};

// Several times the largest last-level caches.
constexpr std::size_t kBytes = std::size_t{2} << 30;
constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr int kPasses = 2;

// Reads `count` lines as `streams` interleaved runs, prefetching `distance` lines ahead in each.
// One run rarely keeps enough misses in flight to fill the memory bus.
std::uint64_t read_lines(const Line* lines, std::size_t count, std::size_t streams,
                         std::size_t distance) {
  // An odd length keeps the runs out of each other's cache sets.
  const std::size_t length = (count / streams - 1) | 1;
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < length; ++i) {
    for (std::size_t stream = 0; stream < streams; ++stream) {
      const Line* line = lines + stream * length + i;
      if (distance != 0) {
        __builtin_prefetch(line + distance, 0, 2);
      }
      sum += line->word;
    }
  }
  return sum;
}

// Runs `work(first, count)` on each thread's share of the lines and returns the seconds taken.
template <class Work>
double time_shares(Line* lines, std::size_t threads, const Work& work) {
  const std::size_t share = kBytes / sizeof(Line) / threads;
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    for (std::size_t thread = 0; thread < threads; ++thread) {
      workers.emplace_back(work, lines + thread * share, share);
    }
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int argc, char** argv) {
  const std::size_t threads = argc == 2 ? std::strtoul(argv[1], nullptr, 10) : 0;
  if (threads == 0 || threads > 4096) {
    std::fputs("usage: read_ceiling THREADS\n", stderr);
    return 2;
  }
  // The spare page is for prefetches past the last line.
  auto* lines = static_cast<Line*>(std::aligned_alloc(kHugePage, kBytes + kHugePage));
  if (lines == nullptr) {
    std::perror("read_ceiling");
    return 1;
  }
  madvise(lines, kBytes, MADV_HUGEPAGE);
  time_shares(lines, threads,
              [](Line* first, std::size_t count) { std::memset(first, 1, count * sizeof(Line)); });

  std::atomic<std::uint64_t> checksum = 0;  // Keeps the reads from being optimised away.
  double fastest = 0;
  for (int pass = 0; pass < kPasses; ++pass) {
    for (const std::size_t streams : {1, 2, 4, 8, 16}) {
      for (const std::size_t distance : {0, 4, 16, 64}) {
        const double seconds = time_shares(lines, threads, [&](Line* first, std::size_t count) {
          checksum += read_lines(first, count, streams, distance);
        });
        fastest = std::max(fastest, kBytes / seconds / 1e9);
      }
    }
  }
  std::printf("%.2f\n", fastest);
  std::free(lines);
  return 0;
}
