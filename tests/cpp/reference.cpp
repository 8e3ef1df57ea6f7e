#include "reference.h"

#include <bit>
#include <cmath>
#include <random>
#include <utility>

namespace brazen::reference {
namespace {

/// In [0, 1). The standard fixes the engine's output, but not that of its distributions.
double draw() {
  static const testing::TestInfo* test = nullptr;
  static std::minstd_rand engine;  // NOLINT(bugprone-random-generator-seed): runs must repeat
  const testing::TestInfo* current = testing::UnitTest::GetInstance()->current_test_info();
  if (std::exchange(test, current) != current) engine.seed(12345);  // NOLINT: likewise
  return static_cast<double>(engine()) / 0x1p31;
}

}  // namespace

Table::Table(const Shape& shape) : shape(shape) {
  int64_t size = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides_[axis] = shape[axis] == 1 ? 0 : size;
    size *= shape[axis];
  }
  values.resize(size);
}

Table::Table(const array& a) : Table(a.shape()) { a.copy_elements(values.data(), float64); }

Table tabulate(const Shape& shape, const std::function<double(At)>& entry) {
  Table table(shape);
  int64_t lengths[4] = {1, 1, 1, 1};
  std::ranges::copy(shape, lengths);
  double* next = table.values.data();
  for (int64_t i = 0; i < lengths[0]; ++i) {
    for (int64_t j = 0; j < lengths[1]; ++j) {
      for (int64_t k = 0; k < lengths[2]; ++k) {
        for (int64_t l = 0; l < lengths[3]; ++l) *next++ = entry({i, j, k, l});
      }
    }
  }
  return table;
}

Table sample(const Shape& shape, double low, double high) {
  Table table(shape);
  for (double& value : table.values) {
    // Eight significant bits suit bfloat16, and a multiple of 2^-14 suits float16.
    const double multiple = std::trunc((low + (high - low) * draw()) * 0x1p14) / 0x1p14;
    value = std::bit_cast<double>(std::bit_cast<uint64_t>(multiple) >> 45 << 45);
  }
  return table;
}

Table sample_below(const Shape& shape, int limit) {
  Table table(shape);
  for (double& value : table.values) value = std::floor(draw() * limit);
  return table;
}

testing::AssertionResult within(const array& found, const Table& expected, double relative,
                                double absolute) {
  if (found.shape() != expected.shape) {
    return testing::AssertionFailure() << "the shape is " << testing::PrintToString(found.shape())
                                       << ", not " << testing::PrintToString(expected.shape);
  }
  const std::vector<double> values = found.to_vector<double>();
  const double* value = values.data();
  const double* wanted = expected.values.data();
  for (size_t i = 0, count = values.size(); i < count; ++i) {
    if (value[i] == wanted[i]) continue;
    if (std::fabs(value[i] - wanted[i]) <= relative * std::fabs(wanted[i]) + absolute) continue;
    return testing::AssertionFailure()
           << "element " << i << " of " << found.dtype() << " "
           << testing::PrintToString(expected.shape) << " is " << value[i] << ", not " << wanted[i];
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult close(const array& found, const Table& expected, double steps) {
  const double step = is_half(found.dtype()) ? finfo(found.dtype()).eps : 1e-5;
  double squares = 0;
  for (const double value : expected.values) squares += value * value;
  const double typical = std::sqrt(squares / static_cast<double>(expected.values.size()));
  return within(found, expected, steps * step, steps * step * typical);
}

}  // namespace brazen::reference
