// The public C++ API, as a program uses it. Python's tests cover the ops' values.

#include <gtest/gtest.h>

#include <cmath>
#include <sstream>
#include <thread>

#include "brazen/brazen.h"

namespace {

namespace bz = brazen;
using bz::array;
using bz::Arrays;
using bz::Shape;
using Floats = std::vector<float>;

TEST(Array, TakesItsDtypeFromTheValues) {
  EXPECT_EQ(array(true).dtype(), bz::bool_);
  EXPECT_EQ(array(1).dtype(), bz::int32);
  EXPECT_EQ(array(uint8_t{1}).dtype(), bz::uint8);
  EXPECT_EQ(array(1.0).dtype(), bz::float32);
  EXPECT_EQ(array(0.1, bz::float64).item<double>(), 0.1);
  EXPECT_EQ(array({1, 2, 3}).shape(), Shape{3});
  EXPECT_EQ(array(Floats{1, 2, 3, 4}, {2, 2}, bz::bfloat16).dtype(), bz::bfloat16);
}

TEST(Array, IsLazy) {
  const array a = bz::exp(bz::zeros({2}));
  EXPECT_FALSE(a.is_available());
  EXPECT_EQ(a.data<float>()[1], 1);
  EXPECT_TRUE(a.is_available());
}

TEST(Array, ViewsShareMemory) {
  const array a = bz::reshape(bz::arange(6, bz::float32), {2, 3});
  const array turned = bz::transpose(a);
  EXPECT_EQ(turned.data(), a.data());
  EXPECT_EQ(turned.strides(), (bz::Strides{1, 3}));
  EXPECT_EQ(turned.to_vector<int>(), (std::vector<int>{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(bz::index(a, {-1, bz::Slice{.step = -2}}).to_vector<float>(), (Floats{5, 3}));
}

TEST(Array, NeverWritesBorrowedMemory) {
  Floats values = {1, 2};
  bool released = false;
  const array next =
      array::borrow(values.data(), {2}, {1}, bz::float32, [&] { released = true; }) + 1;
  EXPECT_FALSE(released);
  EXPECT_EQ(next.to_vector<float>(), (Floats{2, 3}));
  EXPECT_TRUE(released);
  EXPECT_EQ(values, (Floats{1, 2}));
}

TEST(Array, ErrorsNameTheOpAndTheValues) {
  try {
    bz::reshape(bz::zeros({6}), {4, 2});
    FAIL();
  } catch (const std::invalid_argument& error) {
    EXPECT_STREQ(error.what(), "[reshape] Cannot fit 6 elements into shape (4, 2).");
  }
  EXPECT_THROW(array(Floats{1, 2, 3}, {2, 2}), std::invalid_argument);
  EXPECT_THROW(bz::zeros({2}).item<float>(), std::invalid_argument);
  EXPECT_THROW(bz::StreamScope{bz::Device(bz::DeviceType::cpu, 3)}, std::invalid_argument);
}

TEST(Array, Prints) {
  std::ostringstream text;
  text << array({1.5, 2.0});
  EXPECT_EQ(text.str(), "array([1.5, 2], dtype=float32)");
}

TEST(Indexing, GathersAndScattersBlocks) {
  const array a = bz::reshape(bz::arange(8, bz::float32), {4, 2});
  const array starts({2, 0, 2});
  const array blocks = bz::gather(a, {starts}, {0}, {2, 1});
  EXPECT_EQ(blocks.shape(), (Shape{3, 2, 1}));
  EXPECT_EQ(blocks.to_vector<float>(), (Floats{4, 6, 0, 2, 4, 6}));

  const array updates(Floats{1, 2, 3, 4, 5, 6}, {3, 2, 1});
  const auto first_column = [](const array& whole) {
    return bz::index(whole, {bz::Ellipsis, 0}).to_vector<float>();
  };
  EXPECT_EQ(first_column(bz::scatter(a, {starts}, updates, {0})), (Floats{3, 4, 5, 6}));
  EXPECT_EQ(first_column(bz::scatter_add(a, {starts}, updates, {0})), (Floats{3, 6, 10, 14}));
  EXPECT_EQ(first_column(bz::scatter_prod(a, {starts}, updates, {0})), (Floats{0, 8, 20, 72}));
  EXPECT_EQ(first_column(bz::scatter_max(a, {starts}, updates, {0})), (Floats{3, 4, 5, 6}));
  EXPECT_EQ(first_column(bz::scatter_min(a, {starts}, updates, {0})), (Floats{0, 2, 1, 2}));
}

TEST(Indexing, ScattersAlongAnAxis) {
  const array counts =
      bz::scatter_along_axis(bz::zeros({3}), array({2, 0, 2}), array(1.0), 0, bz::ScatterMode::add);
  EXPECT_EQ(counts.to_vector<float>(), (Floats{1, 0, 2}));
}

TEST(Eval, AnotherThreadMayFinishWhatWasStarted) {
  const array total = bz::sum(bz::ones({1 << 20}));
  bz::async_eval({total});
  float seen = 0;
  std::thread([&] { seen = total.item<float>(); }).join();
  EXPECT_EQ(seen, 1 << 20);
}

TEST(Eval, ALongChainIsDestroyedWithoutRecursion) {
  const int64_t before = bz::get_active_memory();
  {
    array a = bz::ones({100});
    a.eval();
    for (int i = 0; i < 1000000; ++i) a = -a;
  }
  EXPECT_EQ(bz::get_active_memory(), before);
}

TEST(Transforms, Compose) {
  const auto slope = bz::grad([](const array& x) { return bz::sin(x); });
  int runs = 0;
  const bz::Function slopes = bz::compile(bz::vmap([&](const Arrays& x) {
    ++runs;
    return Arrays{slope(x[0])};
  }));
  for (const float x : {1.0F, 2.0F}) {
    const Floats found = slopes({array({0.0F, x})})[0].to_vector<float>();
    EXPECT_FLOAT_EQ(found[0], 1);
    EXPECT_FLOAT_EQ(found[1], std::cos(x));
  }
  EXPECT_EQ(runs, 1);
}

TEST(Transforms, AnExportedFunctionRunsAgain) {
  const std::string path = testing::TempDir() + "scaled.brazenfn";
  const auto scaled = [](const Arrays& args, const bz::NamedArrays& named) {
    return Arrays{args[0] * named.at("scale") + array({1.0, 2.0})};
  };
  bz::export_function(path, scaled, {bz::zeros({2})}, {{"scale", array(0.0)}});
  const Arrays result = bz::import_function(path)({bz::ones({2})}, {{"scale", array(3.0)}});
  EXPECT_EQ(result[0].to_vector<float>(), (Floats{4, 5}));
  EXPECT_EQ(std::remove(path.c_str()), 0);
}

}  // namespace
