#pragma once

// Plain arrays of doubles, to work out what a kernel should give without using any.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "brazen/brazen.h"

namespace brazen::reference {

inline constexpr std::array kFloats{float32, float16, bfloat16};

/// Row-major values on at most four axes. An axis of length 1 takes any index.
class Table {
 public:
  explicit Table(const Shape& shape);
  explicit Table(std::initializer_list<int64_t> shape) : Table(Shape(shape)) {}
  /// The values of an array.
  explicit Table(const array& a);

  double& operator()(int64_t i, int64_t j = 0, int64_t k = 0, int64_t l = 0) {
    return values[i * strides_[0] + j * strides_[1] + k * strides_[2] + l * strides_[3]];
  }
  double operator()(int64_t i, int64_t j = 0, int64_t k = 0, int64_t l = 0) const {
    return values[i * strides_[0] + j * strides_[1] + k * strides_[2] + l * strides_[3]];
  }
  array as(Dtype dtype) const { return {values, shape, dtype}; }

  Shape shape;
  std::vector<double> values;

 private:
  int64_t strides_[4] = {};
};

/// An index on each axis, and 0 on those that a table lacks.
struct At {
  int64_t i, j, k, l;
};
Table tabulate(const Shape& shape, const std::function<double(At)>& entry);

/// Random values that every float dtype holds exactly. They depend only on the test and on how many
/// it has drawn.
Table sample(const Shape& shape, double low = -1, double high = 1);
/// Random whole numbers in [0, limit).
Table sample_below(const Shape& shape, int limit);

/// Whether each value is within `steps` of the dtype's precision, taken relative to the sum of its
/// own size and the table's typical one. For float32 a step allows for the errors of a long sum.
testing::AssertionResult close(const array& found, const Table& expected, double steps = 1);
/// Whether each value is within `relative` of its own size, plus `absolute`.
testing::AssertionResult within(const array& found, const Table& expected, double relative,
                                double absolute = 0);
inline testing::AssertionResult same(const array& found, const Table& expected) {
  return within(found, expected, 0);
}

}  // namespace brazen::reference
