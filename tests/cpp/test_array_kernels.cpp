// Each family of CPU kernels that is not a product, at sizes that leave part of a vector over. With
// test_product_kernels.cpp, it checks an instruction set or a sanitizer's build without Python.

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numbers>

#include "reference.h"

namespace brazen::reference {
namespace {

TEST(Elementwise, FunctionsOfOneValue) {
  const struct {
    const char* name;
    array (*function)(const array&);
    double (*expected)(double);
    double low, high;
  } rows[] = {
      {"exp", exp, std::exp, -9, 9},
      {"expm1", expm1, std::expm1, -2, 2},
      {"log", log, std::log, 0.01, 50},
      {"log2", log2, std::log2, 0.01, 50},
      {"log10", log10, std::log10, 0.01, 50},
      {"log1p", log1p, std::log1p, -0.9, 5},
      {"sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, -9, 9},
      {"erf", erf, std::erf, -4, 4},
      {"sin", sin, std::sin, -100, 100},
      {"cos", cos, std::cos, -100, 100},
      {"tan", tan, std::tan, -1.5, 1.5},
      {"sinh", sinh, std::sinh, -9, 9},
      {"cosh", cosh, std::cosh, -9, 9},
      {"tanh", tanh, std::tanh, -9, 9},
      {"arctan", arctan, std::atan, -9, 9},
      {"sqrt", sqrt, std::sqrt, 0, 50},
      {"rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, 0.01, 50},
      {"abs", abs, std::fabs, -9, 9},
      {"floor", floor, std::floor, -9, 9},
      {"ceil", ceil, std::ceil, -9, 9},
      {"round", [](const array& x) { return round(x); }, std::nearbyint, -40, 40},
  };
  for (const auto& row : rows) {
    const Table x = sample({533}, row.low, row.high);
    const Table expected = tabulate(x.shape, [&](At at) { return row.expected(x(at.i)); });
    for (const Dtype dtype : kFloats) {
      const double eps = finfo(dtype).eps * (dtype == float32 ? 4 : 1);
      EXPECT_TRUE(within(row.function(x.as(dtype)), expected, eps, 1e-7)) << row.name;
    }
  }
  const Table x = sample({533}, -0.99, 0.99);
  EXPECT_TRUE(within(erf(erfinv(x.as(float32))), x, 2e-6));
}

TEST(Elementwise, FunctionsOfTwoValuesBroadcast) {
  const struct {
    const char* name;
    array (*function)(const array&, const array&);
    double (*expected)(double, double);
  } rows[] = {
      {"add", add, [](double a, double b) { return a + b; }},
      {"multiply", multiply, [](double a, double b) { return a * b; }},
      {"divide", divide, [](double a, double b) { return b == 0 ? INFINITY : a / b; }},
      {"maximum", maximum, std::fmax},
      {"minimum", minimum, std::fmin},
      {"power", power, std::pow},
      {"logaddexp", logaddexp,
       [](double a, double b) { return std::log(std::exp(a) + std::exp(b)); }},
      {"where", [](const array& a, const array& b) { return where(a < b, a, -b); },
       [](double a, double b) { return a < b ? a : -b; }},
  };
  const Table a = sample({7, 37}, 0.25, 4);
  for (const Table& b : {sample({7, 37}, -3, 3), sample({7, 1}, -3, 3), sample({1, 37}, -3, 3)}) {
    for (const auto& row : rows) {
      const Table expected =
          tabulate(a.shape, [&](At at) { return row.expected(a(at.i, at.j), b(at.i, at.j)); });
      for (const Dtype dtype : kFloats) {
        const double eps = finfo(dtype).eps * (dtype == float32 ? 4 : 1);
        EXPECT_TRUE(within(row.function(a.as(dtype), b.as(dtype)), expected, eps)) << row.name;
      }
    }
  }
}

TEST(Elementwise, SpecialValues) {
  for (const Dtype dtype : kFloats) {
    const array x({-INFINITY, INFINITY, 0.0F}, dtype);
    EXPECT_EQ(exp(x).to_vector<float>(), (std::vector<float>{0, INFINITY, 1}));
    EXPECT_EQ(tanh(x).to_vector<float>(), (std::vector<float>{-1, 1, 0}));
    const array nan = full({19}, array(NAN), dtype);
    const array one = ones({19}, dtype);
    for (const array& y : {exp(nan), log(-one), sin(nan), sigmoid(nan), maximum(one, nan),
                           minimum(nan, one), max(concatenate({one, nan, one}))}) {
      EXPECT_TRUE(all(isnan(y)).item<bool>()) << y;
    }
  }
}

TEST(Elementwise, AFusedChainOverViewsIsSharedOut) {
  const Table a = sample({191, 203}), b = sample({203, 191});
  const Table expected =
      tabulate(a.shape, [&](At at) { return a(at.i, 202 - at.j) * b(at.j, at.i) + 2; });
  for (const Dtype dtype : kFloats) {
    EXPECT_TRUE(close(flip(a.as(dtype), 1) * transpose(b.as(dtype)) + 2, expected));
  }
}

TEST(Elementwise, ConvertsAsTheScalarRuleDoes) {
  const Table x = tabulate({263}, [](At at) { return static_cast<float>(at.i - 131) * 0.937F; });
  for (const Dtype to : {bool_, uint8, int8, int16, int32, uint32, int64, float16, bfloat16}) {
    const Table expected = tabulate(x.shape, [&](At at) {
      return visit_dtype(to, [&]<class T>() { return convert<double>(convert<T>(x(at.i))); });
    });
    const array converted = astype(x.as(float32), to);
    EXPECT_TRUE(same(converted, expected));
    if (size_of(to) <= 2) {
      EXPECT_TRUE(same(astype(converted, float32), expected));
    }
  }
}

TEST(Reduce, AlongEachAxis) {
  for (const Shape& shape : {Shape{37, 131}, Shape{301, 3}, Shape{2, 9001}}) {
    const Table x = sample(shape);
    for (const int axis : {0, 1}) {
      Table total({shape[1 - axis]}), largest(total.shape), place(total.shape);
      for (int64_t i = 0; i < shape[1 - axis]; ++i) {
        for (int64_t j = 0; j < shape[axis]; ++j) {
          const double value = axis == 0 ? x(j, i) : x(i, j);
          total(i) += value;
          if (j == 0 || value > largest(i)) std::tie(largest(i), place(i)) = std::pair(value, j);
        }
      }
      for (const Dtype dtype : kFloats) {
        const array a = x.as(dtype);
        EXPECT_TRUE(close(sum(a, axis), total));
        EXPECT_TRUE(same(max(a, axis), largest));
        EXPECT_TRUE(same(-min(-a, axis), largest));
        EXPECT_TRUE(same(argmax(a, axis), place));
      }
    }
  }
}

TEST(Reduce, AllOfALargeArrayOfIntegers) {
  const array counting = arange(100003, int64);
  EXPECT_EQ(sum(counting).item<int64_t>(), int64_t{100003} * 100002 / 2);
  EXPECT_EQ(sum(counting % 3 == 0).item<int>(), 33335);
  EXPECT_EQ(argmin(abs(counting - 77777)).item<int>(), 77777);
  EXPECT_EQ(prod(arange_int(1, 19, 1, int64)).item<int64_t>(), 6402373705728000);
}

TEST(Scan, AlongEachAxisInEachDirection) {
  const Table x = sample({19, 137});
  for (const int axis : {0, 1}) {
    for (const bool reverse : {false, true}) {
      Table total(x.shape), largest(x.shape);
      const int64_t length = x.shape[axis];
      for (int64_t line = 0; line < x.shape[1 - axis]; ++line) {
        double running = 0, best = -INFINITY;
        for (int64_t step = 0; step < length; ++step) {
          const int64_t along = reverse ? length - 1 - step : step;
          const auto [i, j] = axis == 0 ? std::pair(along, line) : std::pair(line, along);
          total(i, j) = std::exchange(running, running + x(i, j));
          largest(i, j) = best = std::max(best, x(i, j));
        }
      }
      for (const Dtype dtype : kFloats) {
        EXPECT_TRUE(close(cumsum(x.as(dtype), axis, reverse, false), total));
        EXPECT_TRUE(same(cummax(x.as(dtype), axis, reverse), largest));
      }
    }
  }
  EXPECT_TRUE(array_equal(cumsum(ones({100003}, int32)), arange(100003) + 1).item<bool>());
}

TEST(Sort, IsStableAndPartitionsAndSearchesAgree) {
  for (const int64_t length : {5, 67, 3001}) {
    const Table x = sample({length});
    Table order = tabulate(x.shape, [](At at) { return at.i; });
    std::ranges::stable_sort(order.values, {}, [&](int64_t i) { return x(i); });
    const Table sorted = tabulate(x.shape, [&](At at) { return x(order(at.i)); });
    const Table below = tabulate(x.shape, [&](At at) {
      return std::ranges::lower_bound(sorted.values, x(at.i)) - sorted.values.begin();
    });
    for (const Dtype dtype : kFloats) {
      const array a = x.as(dtype);
      EXPECT_TRUE(same(argsort(a), order));
      EXPECT_TRUE(same(sort(a), sorted));
      EXPECT_EQ(take(partition(a, length / 3), length / 3).item<double>(), sorted(length / 3));
      EXPECT_TRUE(same(searchsorted(sort(a), a), below));
    }
  }
}

TEST(Softmax, AndLogSumExpAndCrossEntropy) {
  for (const int64_t width : {3, 37, 1031}) {
    const Table x = sample({5, width}, -9, 9), targets = sample_below({5}, width);
    const Table logs = tabulate({5}, [&](At at) {
      double total = 0;
      for (int64_t j = 0; j < width; ++j) total += std::exp(x(at.i, j));
      return std::log(total);
    });
    const Table shares =
        tabulate(x.shape, [&](At at) { return std::exp(x(at.i, at.j) - logs(at.i)); });
    const Table losses = tabulate({5}, [&](At at) { return logs(at.i) - x(at.i, targets(at.i)); });
    const Table slopes =
        tabulate(x.shape, [&](At at) { return shares(at.i, at.j) - (at.j == targets(at.i)); });
    const auto loss = [&](const array& a) { return fast::cross_entropy(a, targets.as(int32)); };
    for (const Dtype dtype : kFloats) {
      const array a = x.as(dtype);
      EXPECT_TRUE(close(softmax(a, -1), shares));
      EXPECT_TRUE(close(logsumexp(a, -1), logs));
      EXPECT_TRUE(close(loss(a), losses));
      EXPECT_TRUE(close(grad([&](const array& at) { return sum(loss(at)); })(a), slopes));
    }
  }
}

TEST(Norm, AndItsGradient) {
  for (const int64_t width : {7, 131}) {
    const Table x = sample({5, width}), pull = sample(x.shape);
    const Table weight = sample({width}), bias = sample({width});
    for (const bool centered : {false, true}) {
      Table expected(x.shape), slopes(x.shape);
      for (int64_t i = 0; i < 5; ++i) {
        const auto average = [&](const auto& entry) {
          double total = 0;
          for (int64_t j = 0; j < width; ++j) total += entry(j);
          return total / static_cast<double>(width);
        };
        const double middle = centered ? average([&](int64_t j) { return x(i, j); }) : 0;
        const double spread =
            std::sqrt(average([&](int64_t j) { return std::pow(x(i, j) - middle, 2); }) + 1e-3);
        const auto normal = [&](int64_t j) { return (x(i, j) - middle) / spread; };
        const auto pulled = [&](int64_t j) { return pull(i, j) * weight(j); };
        const double shift = centered ? average(pulled) : 0;
        const double along = average([&](int64_t j) { return pulled(j) * normal(j); });
        for (int64_t j = 0; j < width; ++j) {
          expected(i, j) = normal(j) * weight(j) + (centered ? bias(j) : 0);
          slopes(i, j) = (pulled(j) - shift - normal(j) * along) / spread;
        }
      }
      for (const Dtype dtype : kFloats) {
        const auto norm = [&](const Arrays& a) {
          return Arrays{centered ? fast::layer_norm(a[0], weight.as(dtype), bias.as(dtype), 1e-3F)
                                 : fast::rms_norm(a[0], weight.as(dtype), 1e-3F)};
        };
        const auto [outputs, gradients] = vjp(norm, {x.as(dtype)}, {pull.as(dtype)});
        EXPECT_TRUE(close(outputs[0], expected));
        EXPECT_TRUE(close(gradients[0], slopes));
      }
    }
  }
}

TEST(Rope, TurnsEachPair) {
  constexpr int kDims = 38, kOffset = 1000;
  const Table x = sample({2, 3, 5, 43});
  for (const bool traditional : {false, true}) {
    const Table expected = tabulate(x.shape, [&](At at) {
      const auto feature = [&](int64_t l) { return x(at.i, at.j, at.k, l); };
      if (at.l >= kDims) return feature(at.l);
      const int64_t gap = traditional ? 1 : kDims / 2;
      const int64_t pair = traditional ? at.l / 2 : at.l % gap;
      const double angle = (kOffset + at.k) * 0.5 / std::pow(1e4, 2.0 * pair / kDims);
      const double other = at.l / gap % 2 == 0 ? -feature(at.l + gap) : feature(at.l - gap);
      return feature(at.l) * std::cos(angle) + other * std::sin(angle);
    });
    for (const Dtype dtype : kFloats) {
      EXPECT_TRUE(
          close(fast::rope(x.as(dtype), kDims, traditional, 1e4F, 0.5F, kOffset), expected));
    }
  }
}

TEST(Fft, MatchesTheDefinitionAndInverts) {
  // Small radices, a larger one, a prime, and one long row.
  for (const Shape& shape : {Shape{19, 60}, Shape{3, 77}, Shape{5, 101}, Shape{1, 2560}}) {
    const int64_t n = shape[1], stride = n > 200 ? 97 : 1;
    const Table x = sample(shape);
    const Table angles = tabulate({n}, [&](At at) { return -2 * std::numbers::pi * at.i / n; });
    const auto terms = [&](double (*wave)(double)) {
      return tabulate({shape[0], n / 2 / stride + 1}, [&](At at) {
        double total = 0;
        for (int64_t t = 0; t < n; ++t) total += x(at.i, t) * wave(angles(at.j * stride * t % n));
        return total;
      });
    };
    const Table cosines = terms(std::cos), sines = terms(std::sin);
    const array a = x.as(float32);
    for (const array& spectrum : {fft::fft(a), fft::rfft(a)}) {
      const array some = slice_axis(spectrum, 1, 0, n / 2 + 1, stride);
      EXPECT_TRUE(close(real(some), cosines));
      EXPECT_TRUE(close(imag(some), sines));
    }
    EXPECT_TRUE(close(fft::irfft(fft::rfft(a), n), x));
    EXPECT_TRUE(close(real(fft::ifft2(fft::fft2(a))), x));
  }
}

TEST(Hadamard, MatchesTheMatrix) {
  for (const int64_t n : {2, 8, 128}) {
    const Table x = sample({3, n});
    const Table expected = tabulate(x.shape, [&](At at) {
      double total = 0;
      for (int64_t j = 0; j < n; ++j) {
        total += std::popcount(static_cast<uint64_t>(j & at.j)) % 2 == 0 ? x(at.i, j) : -x(at.i, j);
      }
      return total / 4;
    });
    for (const Dtype dtype : kFloats) {
      EXPECT_TRUE(close(hadamard_transform(x.as(dtype), 0.25), expected));
    }
  }
}

/// Threefry-2x32 with 20 rounds, from Salmon and others, "Parallel random numbers" (2011).
std::array<uint32_t, 2> threefry(std::array<uint32_t, 2> key, uint32_t a, uint32_t b) {
  constexpr int kTurns[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const uint32_t words[] = {key[0], key[1], key[0] ^ key[1] ^ 0x1bd11bdaU};
  a += words[0];
  b += words[1];
  for (uint32_t round = 0; round < 20; ++round) {
    a += b;
    b = std::rotl(b, kTurns[round % 8]) ^ a;
    if (round % 4 != 3) continue;
    a += words[(round / 4 + 1) % 3];
    b += words[(round / 4 + 2) % 3] + round / 4 + 1;
  }
  return {a, b};
}

TEST(Random, BitsAreThreefrysAndValuesHaveTheRightMoments) {
  const array key({uint32_t{0x13198a2e}, uint32_t{0x03707344}});
  for (const int64_t half : {1, 19, 533}) {
    const Table expected = tabulate({2 * half}, [&](At at) {
      return threefry({0x13198a2e, 0x03707344}, at.i % half, at.i % half + half)[at.i / half];
    });
    EXPECT_TRUE(same(random::bits({2 * half}, 4, key), expected));
  }
  for (const Dtype dtype : kFloats) {
    const array bell = astype(random::normal({40001}, dtype, {}, {}, key), float32);
    EXPECT_NEAR(mean(bell).item<double>(), 0, 0.03);
    EXPECT_NEAR(var(bell).item<double>(), 1, 0.04);
    EXPECT_NEAR(mean(random::uniform({40001}, dtype, key)).item<double>(), 0.5, 0.01);
  }
}

TEST(Indexing, TakesAndAddsRowsAndColumns) {
  const Table x = sample({37, 37}), picks = sample_below({53}, 37), updates = sample({53, 37});
  const Table rows = tabulate({53, 37}, [&](At at) { return x(picks(at.i), at.j); });
  const Table columns = tabulate({37, 53}, [&](At at) { return x(at.i, picks(at.j)); });
  Table added = x;
  for (int64_t i = 0; i < 53; ++i) {
    for (int64_t j = 0; j < 37; ++j) added(picks(i), j) += updates(i, j);
  }
  for (const Dtype dtype : kFloats) {
    const array a = x.as(dtype), indices = picks.as(int32);
    EXPECT_TRUE(same(take(a, indices, 0), rows));
    EXPECT_TRUE(same(take(a, indices, 1), columns));
    EXPECT_TRUE(close(index_update(a, {indices}, updates.as(dtype), ScatterMode::add), added));
  }
}

TEST(Copy, JoinsTransposesAndUpdatesSlices) {
  const Table x = sample({67, 37}), y = sample({37, 67});
  const Table joined =
      tabulate({67, 74}, [&](At at) { return at.j < 37 ? x(at.i, at.j) : y(at.j - 37, at.i); });
  const Table striped = tabulate(x.shape, [&](At at) { return at.j % 3 == 1 ? 7 : x(at.i, at.j); });
  for (const Dtype dtype : {float32, bfloat16, float64}) {
    EXPECT_TRUE(same(concatenate({x.as(dtype), transpose(y.as(dtype))}, 1), joined));
    EXPECT_TRUE(same(slice_update(x.as(dtype), array(7), {0, 1}, {67, 37}, {1, 3}), striped));
  }
}

TEST(Files, GiveBackWhatWasSaved) {
  const Table x = sample({5, 37});
  const std::string stem = testing::TempDir() + "brazen-" + std::to_string(getpid());
  for (const Dtype dtype : kFloats) {
    const NamedArrays named{{"x", transpose(contiguous(transpose(x.as(dtype))))}};
    save(stem + ".npy", named.at("x"));
    save_safetensors(stem + ".safetensors", named);
    save_gguf(stem + ".gguf", named);
    for (const array& loaded :
         {load_npy(stem + ".npy"), load_safetensors(stem + ".safetensors").arrays.at("x"),
          load_gguf(stem + ".gguf").arrays.at("x")}) {
      EXPECT_EQ(loaded.dtype(), dtype);
      EXPECT_TRUE(same(loaded, x));
    }
  }
  for (const char* extension : {".npy", ".safetensors", ".gguf"}) {
    EXPECT_EQ(std::remove((stem + extension).c_str()), 0);
  }
}

}  // namespace
}  // namespace brazen::reference
