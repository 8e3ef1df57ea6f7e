// Eight threads at once on what threads can share. Each checks its values, and under
// ThreadSanitizer (tests/sanitize.sh) they also show races that happen to do no harm.

#include <unistd.h>

#include <barrier>
#include <cmath>
#include <cstdio>
#include <mutex>
#include <thread>

#include "reference.h"

namespace brazen::reference {
namespace {

constexpr int kThreads = 8;
constexpr int kRounds = 12;

/// Runs `body(thread, round)` on all threads together, and `prepare(round)` alone before each.
void in_rounds(const std::function<void(int)>& prepare, const std::function<void(int, int)>& body) {
  std::barrier together(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      for (int round = 0; round < kRounds; ++round) {
        if (thread == round % kThreads) prepare(round);
        together.arrive_and_wait();
        EXPECT_NO_THROW(body(thread, round));
        together.arrive_and_wait();
      }
    });
  }
}

void in_rounds(const std::function<void(int, int)>& body) {
  in_rounds([](int /*round*/) {}, body);
}

/// Whether every element is `value`, read without making any node.
bool all_are(const array& a, float value) {
  const std::vector<float> values = a.to_vector<float>();
  return std::ranges::count(values, value) == std::ssize(values);
}

TEST(Threads, EvaluateOneGraphFromAnyPoint) {
  // Large enough for the pool. Link i holds round + i, through fused steps, views and reductions.
  Arrays links;
  const auto build = [&](int round) {
    links = {full({129, 257}, array(round), float32)};
    for (int i = 1; i < 2 * kThreads; ++i) {
      const array& last = links.back();
      links.push_back(i % 2 == 0 ? transpose(last) * 2 - transpose(last) + 1
                                 : broadcast_to(max(last, 0), last.shape()) + 1);
    }
  };
  in_rounds(build, [&](int thread, int round) {
    const int own = (2 * thread + round) % (2 * kThreads);
    const array above = links[own] + thread;
    if (thread % 3 == 0) async_eval({above, links.back()});
    if (thread % 3 == 1) eval({links[own / 2], above});
    EXPECT_TRUE(all_are(above, round + own + thread));
    EXPECT_TRUE(all_are(links[own], round + own));
    if (thread == 0) synchronize();
  });
}

TEST(Threads, EvaluateOneGraphOnBothDevices) {
  if (!is_available(DeviceType::gpu)) GTEST_SKIP() << "needs a GPU";
  const auto stream_for = [](int number) {
    return default_stream(number % 2 == 0 ? DeviceType::cpu : DeviceType::gpu);
  };
  // Link i holds round + i. The device changes after every third.
  Arrays links;
  const auto build = [&](int round) {
    links = {array(std::vector<float>(40, round), {40})};
    for (int i = 1; i < 2 * kThreads; ++i) {
      const StreamScope scope(stream_for(i / 3));
      links.push_back(links.back() + 1);
    }
  };
  in_rounds(build, [&](int thread, int round) {
    const StreamScope scope(stream_for(thread));
    const int own = (2 * thread + round) % (2 * kThreads);
    const array above = links[own] + thread, apart = links[0] + thread;
    if (thread % 3 != 0) async_eval({apart});
    if (thread % 3 == 1) async_eval({above});
    EXPECT_TRUE(all_are(apart, round + thread));
    EXPECT_TRUE(all_are(above, round + own + thread));
    EXPECT_TRUE(all_are(unshared_copy(links[own]), round + own));
    if (thread == 0) synchronize();
  });
}

TEST(Threads, NeverWriteOverWhatAnotherStillReads) {
  // Whoever drops the last handle may have the memory donated, and nobody before that.
  std::vector<OptionalArray> handles(kThreads);
  in_rounds([&](int round) { std::ranges::fill(handles, arange(40000, float32) * 0 + round); },
            [&](int thread, int round) {
              const array result = *std::exchange(handles[thread], std::nullopt) + thread;
              if (thread % 2 == 0) async_eval({result});
              EXPECT_TRUE(all_are(result, round + thread));
            });
}

TEST(Threads, ShareTheOutputsOfOneOp) {
  Arrays parts;
  in_rounds([&](int round) { parts = quantize(full({8, 64}, array(round + 1), float32)); },
            [&](int thread, int round) {
              parts[thread % 3].eval();
              const Table expected = tabulate({8, 64}, [&](At) { return round + 1; });
              EXPECT_TRUE(close(dequantize(parts[0], parts[1], parts[2]), expected));
            });
}

TEST(Threads, TransformFunctionsOfSharedLazyWeights) {
  OptionalArray w;
  const auto loss = [&](const array& x) { return sum(square(matmul(x, transpose(*w)))); };
  in_rounds([&](int round) { w = eye(33) * (round + 1); },
            [&](int thread, int round) {
              const array x = full({33}, array(thread), float32);
              const auto slope = static_cast<float>(2 * thread * (round + 1) * (round + 1));
              if (thread % 4 == 0) {
                const auto rows = [&](const Arrays& a) { return Arrays{grad(loss)(a[0])}; };
                EXPECT_TRUE(all_are(vmap(rows)({stack({x, x})})[0], slope));
              } else if (thread % 4 == 1) {
                const auto kept = checkpoint([&](const Arrays& a) { return Arrays{loss(a[0])}; });
                EXPECT_TRUE(all_are(vjp(kept, {x}, {array(1.0)}).second[0], slope));
              } else if (thread % 4 == 2) {
                // The background thread evaluates traced nodes while their trace closes.
                const auto eager = [&](const array& at) {
                  array value = loss(at);
                  async_eval({value});
                  return value;
                };
                EXPECT_TRUE(all_are(grad(eager)(x), slope));
              } else {
                // The weight is an argument here, and a constant of the other threads.
                const auto of_weight = [&](const array& at) { return sum(matmul(x, at)); };
                EXPECT_TRUE(all_are(grad(of_weight)(*w), thread));
              }
            });
}

TEST(Threads, CallOneCompiledFunction) {
  std::vector<Function> compiled;
  const auto prepare = [&](int round) {
    // One captured value is still to be computed, and one large one is made by each call.
    const auto function = [shift = sum(ones({round + 1}))](const Arrays& x) {
      return Arrays{x[0] * max(ones({5000}) * 2) + shift};
    };
    compiled = {compile(function), compile(function, true)};
  };
  in_rounds(prepare, [&](int thread, int round) {
    for (const Function& function : compiled) {
      for (const int length : {3, 4 + thread % 2}) {
        const array result = function({full({length}, array(thread), float32)})[0];
        EXPECT_EQ(result.size(), length);
        EXPECT_TRUE(all_are(result, 2 * thread + round + 1));
      }
    }
  });
}

TEST(Threads, HaveTheirOwnRandomStateAndStream) {
  const auto draws = [](int seed) {
    random::seed(seed);
    const array first = random::uniform({50});
    return (first + random::normal({50})).to_vector<float>();
  };
  const std::vector<float> expected[] = {draws(0), draws(1)};
  in_rounds([&](int thread, int round) {
    const Stream own = new_stream(Device());
    const StreamScope scope(own);
    EXPECT_EQ(draws((thread + round) % 2), expected[(thread + round) % 2]);
    EXPECT_EQ(current_stream(), own);
  });
}

TEST(Threads, FreeEachOthersMemory) {
  const int64_t before = get_active_memory();
  std::mutex lock;
  std::vector<std::pair<array, int>> passed;
  in_rounds([&](int thread, int round) {
    for (const int64_t length : {3, 1000, 9000, 70000}) {
      const array made = array::uninitialized({length + 512 * round}, float32);
      std::fill_n(made.data<float>(), made.size(), thread);
      std::unique_lock guard(lock);
      passed.emplace(passed.begin(), made, thread);
      if (passed.size() < kThreads) continue;
      const auto [taken, maker] = std::move(passed.back());
      passed.pop_back();
      guard.unlock();
      EXPECT_TRUE(all_are(max(taken) + min(taken), 2 * maker));
    }
    // More nodes than a thread pools, so that some are reused by the others.
    array chain(0);
    for (int i = 0; i < 600 * (round % 4); ++i) chain = -chain;
    if (thread == 0) clear_cache();
    if (thread == 1) set_cache_limit(set_cache_limit(1 << 16));
    if (thread == 2) reset_peak_memory();
    EXPECT_GE(get_active_memory(), before);
  });
  passed.clear();
  EXPECT_EQ(get_active_memory(), before);
}

TEST(Threads, ReadOneFileAndRunOneImportedFunction) {
  const std::string stem = testing::TempDir() + "brazen-threads-" + std::to_string(getpid());
  save_safetensors(stem + ".safetensors", {{"a", ones({30000})}, {"b", ones({30000}) * 2}});
  const auto triple = [](const Arrays& x, const NamedArrays&) { return Arrays{x[0] * 3}; };
  export_function(stem + ".brazenfn", triple, {zeros({30000})});
  const ImportedFunction imported = import_function(stem + ".brazenfn");
  NamedArrays loaded;
  in_rounds([&](int /*round*/) { loaded = load_safetensors(stem + ".safetensors").arrays; },
            [&](int thread, int /*round*/) {
              const array result = imported({loaded.at(thread % 2 == 0 ? "a" : "b")})[0];
              EXPECT_TRUE(all_are(result, 3 + thread % 2 * 3));
            });
  EXPECT_EQ(std::remove((stem + ".safetensors").c_str()), 0);
  EXPECT_EQ(std::remove((stem + ".brazenfn").c_str()), 0);
}

TEST(Threads, EachGetTheErrorOfASharedGraph) {
  OptionalArray failing;
  const auto prepare = [&](int /*round*/) {
    // There are more places than values, which shows only when the mask is read.
    failing = masked_scatter(zeros({3}), arange(3) >= 0, ones({2})) + 1;
  };
  in_rounds(prepare, [&](int thread, int /*round*/) {
    if (thread % 2 == 0) async_eval({*failing});
    EXPECT_ANY_THROW(failing->eval());
    EXPECT_TRUE(all_are(ones({3}) + thread, thread + 1));
  });
}

}  // namespace
}  // namespace brazen::reference
