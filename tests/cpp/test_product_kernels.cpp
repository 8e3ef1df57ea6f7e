// Each family of CPU kernels that sums products, at sizes that take each of its paths and leave
// part of a tile over.

#include <cmath>

#include "reference.h"

namespace brazen::reference {
namespace {

double dot(const double* a, const double* b, int64_t count) {
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += a[i] * b[i];
  return total;
}

void accumulate(double* to, double factor, const double* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

/// a b, for a matrix of each stack of them.
Table product(const Table& a, const Table& b, int64_t of_a = 0, int64_t of_b = 0) {
  const int64_t m = a.shape[a.shape.size() - 2], k = a.shape.back(), n = b.shape.back();
  const double* left = &a.values[of_a * m * k];
  const double* right = &b.values[of_b * k * n];
  Table out({m, n});
  double* sums = out.values.data();
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t p = 0; p < k; ++p) accumulate(sums + i * n, left[i * k + p], right + p * n, n);
  }
  return out;
}

array by_columns(const array& a) { return matrix_transpose(contiguous(matrix_transpose(a))); }

TEST(Matmul, InEachLayout) {
  // One row, a few, one column, a few, whole tiles, several blocks deep, and a very long sum.
  constexpr int64_t kSizes[][3] = {{1, 131, 67}, {5, 67, 131},  {16, 7, 35},    {67, 131, 1},
                                   {67, 35, 3},  {61, 37, 131}, {19, 1031, 21}, {2, 33001, 1}};
  for (const auto& [m, k, n] : kSizes) {
    const Table a = sample({m, k}), b = sample({k, n});
    const Table expected = product(a, b);
    for (const Dtype dtype : {float32, float16, bfloat16, float64}) {
      const array left = a.as(dtype), right = b.as(dtype);
      for (const array& x : {left, by_columns(left)}) {
        for (const array& y : {right, by_columns(right)}) {
          EXPECT_TRUE(close(matmul(x, y), expected)) << "depth " << k;
        }
      }
    }
  }
}

TEST(Matmul, AddsAndBroadcastsAndTakesComplexValues) {
  const Table a = sample({3, 19, 21}), b = sample({21, 35}), c = sample({1, 35});
  const Table parts[] = {product(a, b, 0), product(a, b, 1), product(a, b, 2)};
  const Table expected =
      tabulate({3, 19, 35}, [&](At at) { return 2 * parts[at.i](at.j, at.k) - c(0, at.k) / 2; });
  for (const Dtype dtype : kFloats) {
    EXPECT_TRUE(close(addmm(c.as(dtype), a.as(dtype), b.as(dtype), 2, -0.5F), expected));
  }
  const array turned = matmul(take(a.as(float32), 0, 0) * complex64_t(0, 1), b.as(complex64));
  EXPECT_TRUE(close(imag(turned), parts[0]));
}

TEST(Matmul, GathersMatricesAndSumsSegments) {
  for (const int64_t m : {1, 19}) {
    const Table a = sample({3, m, 37}), b = sample({4, 37, 21});
    const Table lhs = sample_below({7}, 3), rhs = sample_below({7}, 4);
    std::vector<Table> parts;
    parts.reserve(7);
    for (int i = 0; i < 7; ++i) parts.push_back(product(a, b, lhs(i), rhs(i)));
    const Table gathered = tabulate({7, m, 21}, [&](At at) { return parts[at.i](at.j, at.k); });
    constexpr int kEdges[] = {0, 5, 5, 37};
    const Table segmented = tabulate({3, m, 21}, [&](At at) {
      double total = 0;
      for (int p = kEdges[at.i]; p < kEdges[at.i + 1]; ++p) total += a(0, at.j, p) * b(0, p, at.k);
      return total;
    });
    const array segments = reshape(array({0, 5, 5, 5, 5, 37}), {3, 2});
    for (const Dtype dtype : kFloats) {
      const array x = a.as(dtype), y = b.as(dtype);
      EXPECT_TRUE(close(gather_mm(x, y, lhs.as(uint32), rhs.as(uint32)), gathered));
      EXPECT_TRUE(close(segmented_mm(take(x, 0, 0), take(y, 0, 0), segments), segmented));
    }
  }
}

TEST(Matmul, SkipsMaskedBlocks) {
  const Table a = sample({67, 99}), b = sample({99, 69});
  const auto checkers = [](const Shape& shape, int period) {
    return tabulate(shape, [&](At at) { return (at.i + at.j) % period != 1; });
  };
  const Table out = checkers({3, 3}, 4), lhs = checkers({3, 4}, 3), rhs = checkers({4, 3}, 2);
  const auto masked = [](const Table& x, const Table& mask) {
    return tabulate(x.shape, [&](At at) { return x(at.i, at.j) * mask(at.i / 32, at.j / 32); });
  };
  const Table expected = masked(product(masked(a, lhs), masked(b, rhs)), out);
  for (const Dtype dtype : kFloats) {
    EXPECT_TRUE(close(
        block_masked_mm(a.as(dtype), b.as(dtype), 32, out.as(bool_), lhs.as(bool_), rhs.as(dtype)),
        expected));
  }
}

/// Attention's output, and the gradients of its sum with the weights `pull`.
struct Attended {
  Attended(const Table& q, const Table& k, const Table& v, const Table& bias, const Table& pull,
           double scale)
      : out(pull.shape), dq(q.shape), dk(k.shape), dv(v.shape) {
    const int64_t keys = k.shape[2], width = k.shape[3], value_width = v.shape[3];
    for (int64_t head = 0; head < q.shape[1]; ++head) {
      const int64_t shared = head / (q.shape[1] / k.shape[1]);
      const double* key = &k.values[shared * keys * width];
      const double* value = &v.values[shared * keys * value_width];
      for (int64_t i = 0; i < q.shape[2]; ++i) {
        const double* query = &q.values[(head * q.shape[2] + i) * width];
        const double* pulled = &pull.values[(head * q.shape[2] + i) * value_width];
        std::vector<double> shares(keys), gains(keys);
        double total = 0, mean_gain = 0;
        for (int64_t j = 0; j < keys; ++j) {
          total += shares[j] = std::exp(scale * dot(query, key + j * width, width) + bias(i, j));
          gains[j] = dot(pulled, value + j * value_width, value_width);
          mean_gain += shares[j] * gains[j];
        }
        for (int64_t j = 0; j < keys; ++j) {
          const double share = shares[j] / total;
          const double slope = scale * share * (gains[j] - mean_gain / total);
          accumulate(&out(0, head, i), share, value + j * value_width, value_width);
          accumulate(&dv(0, shared, j), share, pulled, value_width);
          accumulate(&dq(0, head, i), slope, key + j * width, width);
          accumulate(&dk(0, shared, j), slope, query, width);
        }
      }
    }
  }

  Table out, dq, dk, dv;
};

TEST(Attention, AndItsGradientsWithEachMask) {
  enum class Mask : uint8_t { causal, boolean, added };
  for (const auto& [queries, keys] : {std::pair{1, 301}, {3, 37}, {37, 141}}) {
    const Table q = sample({1, 4, queries, 19}), k = sample({1, 2, keys, 19});
    const Table v = sample({1, 2, keys, 21}), pull = sample({1, 4, queries, 21});
    const Table noise = sample({queries, keys}, -2, 2);
    for (const Mask kind : {Mask::causal, Mask::boolean, Mask::added}) {
      const int lead = keys - queries;
      const Table bias = tabulate(noise.shape, [&](At at) -> double {
        if (kind == Mask::added) return noise(at.i, at.j);
        const bool seen = kind == Mask::causal ? at.j <= at.i + lead : noise(at.i, at.j) > 0;
        return seen ? 0 : -INFINITY;
      });
      const Attended expected(q, k, v, bias, pull, 0.5);
      for (const Dtype dtype : kFloats) {
        fast::AttentionMask mask = fast::Causal{};
        if (kind != Mask::causal) mask = kind == Mask::added ? bias.as(dtype) : bias.as(dtype) == 0;
        const auto attend = [&](const Arrays& a) {
          return Arrays{fast::scaled_dot_product_attention(a[0], a[1], a[2], 0.5F, -1, mask)};
        };
        const auto [outputs, gradients] =
            vjp(attend, {q.as(dtype), k.as(dtype), v.as(dtype)}, {pull.as(dtype)});
        SCOPED_TRACE(testing::Message() << queries << " queries, mask " << static_cast<int>(kind));
        EXPECT_TRUE(close(outputs[0], expected.out));
        EXPECT_TRUE(close(gradients[0], expected.dq, 2));
        EXPECT_TRUE(close(gradients[1], expected.dk, 2));
        EXPECT_TRUE(close(gradients[2], expected.dv, 2));
      }
    }
  }
}

TEST(GatedDelta, FollowsTheRecurrence) {
  constexpr int64_t kSteps = 5, kHeads = 2, kKeys = 19, kWidth = 7;
  const Table q = sample({1, kSteps, 1, kKeys}), k = sample(q.shape, -0.3, 0.3);
  const Table v = sample({1, kSteps, kHeads, kWidth});
  const Table gamma = sample({1, kSteps, kHeads}, 0.5, 1), beta = sample(gamma.shape, 0, 1);
  Table state({1, kHeads, kWidth, kKeys});
  const Table expected = tabulate(v.shape, [&](At at) {
    double* row = &state(0, at.k, at.l);
    double held = 0, out = 0;
    for (int p = 0; p < kKeys; ++p) held += (row[p] *= gamma(0, at.j, at.k)) * k(0, at.j, 0, p);
    const double change = beta(0, at.j, at.k) * (v(0, at.j, at.k, at.l) - held);
    for (int p = 0; p < kKeys; ++p) out += (row[p] += change * k(0, at.j, 0, p)) * q(0, at.j, 0, p);
    return out;
  });
  const Arrays found = fast::gated_delta_update(q.as(float32), k.as(float32), v.as(float32),
                                                gamma.as(float32), beta.as(float32));
  EXPECT_TRUE(close(found[0], expected));
  EXPECT_TRUE(close(found[1], state));
}

TEST(Conv, OnEachPath) {
  const struct {
    const char* name;
    int64_t channels, outputs, groups, taps, stride, padding, spread;
  } rows[] = {
      {"patches", 5, 19, 1, 3, 1, 1, 1},    {"few outputs", 6, 4, 2, 3, 2, 2, 1},
      {"pointwise", 7, 19, 1, 1, 1, 0, 1},  {"depthwise", 37, 37, 37, 3, 1, 1, 1},
      {"transposed", 3, 11, 1, 3, 1, 2, 2},
  };
  constexpr int64_t kSide = 7;
  for (const auto& row : rows) {
    const int64_t depth = row.channels / row.groups;
    const Table x = sample({2, kSide, kSide, row.channels});
    const Table w = sample({row.outputs, row.taps, row.taps, depth});
    const int64_t last = (kSide - 1) * row.spread;
    const int64_t side = (last + 1 + 2 * row.padding - row.taps) / row.stride + 1;
    const Table expected = tabulate({2, side, side, row.outputs}, [&](At at) {
      const int64_t first = at.l / (row.outputs / row.groups) * depth;
      double total = 0;
      for (int64_t tap = 0; tap < row.taps * row.taps; ++tap) {
        const int64_t down = at.j * row.stride + tap / row.taps - row.padding;
        const int64_t across = at.k * row.stride + tap % row.taps - row.padding;
        if (down < 0 || down > last || down % row.spread != 0) continue;
        if (across < 0 || across > last || across % row.spread != 0) continue;
        for (int64_t c = 0; c < depth; ++c) {
          total += x(at.i, down / row.spread, across / row.spread, first + c) *
                   w(at.l, tap / row.taps, tap % row.taps, c);
        }
      }
      return total;
    });
    for (const Dtype dtype : kFloats) {
      const array found = conv_general(x.as(dtype), w.as(dtype), {row.stride}, {{row.padding}}, {1},
                                       {row.spread}, row.groups);
      EXPECT_TRUE(close(found, expected)) << row.name;
    }
  }
}

/// A weight that was rounded to a mode, and the values that it then stands for.
struct Packed {
  Packed(const array& plain, const char* mode) : mode(mode) {
    const Arrays parts = quantize(plain, {}, {}, mode);
    w = parts[0];
    scales = parts[1];
    if (parts.size() > 2) biases = parts[2];
  }

  Table decoded() const {
    const auto wide = [&](const OptionalArray& a) { return biases ? astype(*a, float32) : a; };
    return Table(dequantize(*w, wide(scales), wide(biases), {}, {}, mode, {}, float32));
  }
  array times(const array& x, bool transpose, bool int8) const {
    const bool before = set_int8_activations(int8);
    const array result = quantized_matmul(x, *w, scales, biases, transpose, {}, {}, mode);
    set_int8_activations(before);
    return result;
  }

  const char* mode;
  OptionalArray w, scales, biases;
};

/// test_quantized_kernels.cpp checks every format's loops. This checks the ops around them.
class QuantizedProduct : public testing::TestWithParam<const char*> {
 protected:
  static constexpr int64_t kRows = 19, kColumns = 256;
  const Table plain_ = sample({kRows, kColumns});
};

TEST_P(QuantizedProduct, MatchesTheDecodedWeight) {
  for (const Dtype dtype : kFloats) {
    const Packed packed(plain_.as(dtype), GetParam());
    const Table w = packed.decoded();
    EXPECT_TRUE(within(plain_.as(dtype), w, 0, 0.26));
    const Table turned = tabulate({kColumns, kRows}, [&](At at) { return w(at.j, at.i); });
    for (const int64_t tokens : {1, 3, 35}) {
      const Table x = sample({tokens, kColumns}), y = sample({tokens, kRows});
      const Table forward = product(x, turned);
      EXPECT_TRUE(close(packed.times(x.as(dtype), true, false), forward));
      EXPECT_TRUE(close(packed.times(y.as(dtype), false, false), product(y, w)));
      // Rounding to int8 moves each of 256 terms by up to 1/254, so their sum by about 0.02.
      EXPECT_TRUE(within(packed.times(x.as(dtype), true, true), forward, 0.01, 0.12));
    }
  }
}

TEST_P(QuantizedProduct, PicksRowsAndMatrices) {
  const Packed table(plain_.as(float32), GetParam());
  const Table w = table.decoded(), ids = sample_below({23}, kRows), x = sample({1, kColumns});
  const Table rows = tabulate({23, kColumns}, [&](At at) { return w(ids(at.i), at.j); });
  EXPECT_TRUE(same(quantized_embedding(ids.as(int32), *table.w, table.scales, table.biases, {}, {},
                                       table.mode, float32),
                   rows));

  const Packed stack(expand_dims(plain_.as(float32), 1), GetParam());
  const Table dots = tabulate({23, 1, 1}, [&](At at) {
    return dot(x.values.data(), &rows.values[at.i * kColumns], kColumns);
  });
  EXPECT_TRUE(close(gather_qmm(x.as(float32), *stack.w, stack.scales, stack.biases, {},
                               ids.as(uint32), true, {}, {}, stack.mode),
                    dots));
}

INSTANTIATE_TEST_SUITE_P(Modes, QuantizedProduct,
                         testing::Values("affine", "mxfp4", "nvfp4", "q4_0", "q8_0", "q4_k",
                                         "q6_k"),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace
}  // namespace brazen::reference
