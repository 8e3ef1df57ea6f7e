// What no op shows by itself: layout arithmetic, the half types, the arena and the pool.

#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <memory>
#include <random>
#include <thread>

#include "core/layout.h"
#include "core/memory/arena.h"
#include "cpu/pool.h"

namespace brazen {
namespace {

/// Every value converts back, and each midpoint between neighbours goes to the even one.
template <class Half>
void check_rounding(uint16_t infinity) {
  const auto value_of = [](int bits) -> float {
    return std::bit_cast<Half>(static_cast<uint16_t>(bits));
  };
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    ASSERT_EQ(Half(value_of(bits)).bits, bits);
    ASSERT_EQ(Half(-value_of(bits)).bits, bits | 0x8000);
    const float middle = value_of(bits) + (value_of(bits + 1) - value_of(bits)) / 2;
    ASSERT_EQ(Half(middle).bits, bits + (bits & 1));
    ASSERT_EQ(Half(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Half(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(Half(INFINITY).bits, infinity);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::bit_cast<float>(0x7f800001U)))));
}

TEST(Half, RoundsToNearestEven) {
  check_rounding<float16_t>(0x7c00);
  check_rounding<bfloat16_t>(0x7f80);
}

TEST(SmallVector, KeepsItsElementsAsItGrowsAndMoves) {
  const auto counted = std::make_shared<int>();
  {
    SmallVector<std::shared_ptr<int>, 2> items = {counted};
    for (int i = 0; i < 9; ++i) items.insert(items.begin(), items.back());
    auto moved = std::move(items);
    items = moved;
    moved.erase(moved.begin() + 1, moved.end());
    EXPECT_EQ(counted.use_count(), 1 + 10 + 1);
  }
  EXPECT_EQ(counted.use_count(), 1);
}

TEST(Layout, AReshapedViewReadsTheSameElements) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): the same cases on every run
  int views = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    Shape shape;
    Shape target = {1};
    for (int axis = 0; axis < 4; ++axis) {
      const int64_t first = 1 + random() % 3;
      const int64_t second = 1 + random() % 2;
      shape.push_back(first * second);
      target.back() *= first;
      target.push_back(second);
      if (random() % 2 == 0) target.push_back(1);
    }
    Strides strides = row_major_strides(shape);
    strides[random() % 4] *= static_cast<int64_t>(random() % 4) - 1;
    const auto reshaped = reshape_strides(shape, strides, target);
    if (!reshaped) continue;
    ++views;
    Odometer<1> place(target, {reshaped->data()});
    for (int64_t i = 0; i < product(shape); ++i, place.next()) {
      ASSERT_EQ(place.offset(), offset_of(i, shape, strides));
    }
  }
  EXPECT_GT(views, 500);
}

TEST(Arena, MergesFreedNeighbours) {
  constexpr int64_t kSize = 4 * Arena::kPage;
  Arena arena;
  std::byte* parts[] = {arena.take_fresh(kSize), arena.take_fresh(kSize), arena.take_fresh(kSize)};
  arena.give_back(parts[0], kSize);
  arena.give_back(parts[2], kSize);
  EXPECT_EQ(arena.take_resident(2 * kSize), nullptr);
  arena.give_back(parts[1], kSize);
  EXPECT_EQ(arena.take_resident(3 * kSize), parts[0]);
  arena.give_back(parts[0], 3 * kSize);
  arena.trim_to(0);
  EXPECT_EQ(arena.resident_bytes(), 0);
}

TEST(Pool, RunsEachTaskOnceEvenWhenNested) {
  for (int round = 0; round < 200; ++round) {
    std::vector<std::atomic<int>> runs(100);
    cpu::parallel_tasks(10, [&](int64_t outer) {
      cpu::parallel_tasks(10, [&](int64_t inner) { ++runs[outer * 10 + inner]; });
    });
    for (const int count : runs) ASSERT_EQ(count, 1);
  }
}

TEST(Pool, RunsEachTaskOnceWhenItComesFreeHalfWay) {
  std::atomic<bool> is_busy = false, may_end = false;
  std::thread other([&] {
    cpu::parallel_tasks(2, [&](int64_t /*task*/) {
      is_busy = true;
      while (!may_end) std::this_thread::yield();
    });
  });
  while (!is_busy) std::this_thread::yield();
  std::vector<std::atomic<int>> runs(100);
  cpu::parallel_tasks(100, [&](int64_t task) {
    ++runs[task];
    if (task == 7 && !may_end.exchange(true)) other.join();
  });
  for (const int count : runs) EXPECT_EQ(count, 1);
}

TEST(Pool, PassesOnAnErrorAndKeepsWorking) {
  const auto throwing = [](int64_t task) {
    if (task == 7) throw std::out_of_range("seven");
  };
  EXPECT_THROW(cpu::parallel_tasks(50, throwing), std::out_of_range);
  std::atomic<int64_t> total = 0;
  cpu::parallel_for(1000, 10, [&](int64_t begin, int64_t end) { total += end - begin; });
  EXPECT_EQ(total, 1000);
}

}  // namespace
}  // namespace brazen
