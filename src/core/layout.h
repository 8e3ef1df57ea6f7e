#pragma once

// Arithmetic on shapes, axes and strides.

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "brazen/array.h"

namespace brazen {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// The product of the lengths, which must be known not to overflow.
inline int64_t product(std::span<const int64_t> lengths) {
  int64_t count = 1;
  for (const int64_t length : lengths) count *= length;
  return count;
}

/// The number of elements. Fails on a negative length, too many axes, or a size whose bytes would
/// not fit in 63 bits.
int64_t checked_size(std::string_view op, const Shape& shape);

/// Lengths [first, last) of a shape or strides; negative positions count from the end.
Shape dims(const Shape& shape, int first, int last = kMaxDims);
/// `front` followed by `back`.
Shape join(const Shape& front, const Shape& back);

/// The axis as a number in [0, ndim), or an error that names `op`.
int normalize_axis(std::string_view op, int64_t axis, int ndim);
/// The axes as sorted numbers in [0, ndim), or an error if one is out of range or repeated.
Axes normalize_axes(std::string_view op, const AxisSet& axes, int ndim);

/// The shape that both broadcast to, or an error that names `op`.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);

Strides row_major_strides(const Shape& shape);
bool is_row_major(const Shape& shape, const Strides& strides);
/// Strides that read an array as if it were broadcast to `target`.
Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& target);
/// Strides that read the same elements in the same order as `target`, if no copy is needed.
std::optional<Strides> reshape_strides(const Shape& shape, const Strides& strides,
                                       const Shape& target);

/// Whether every element of a layout lies in [0, size).
bool stays_inside(const Shape& shape, const Strides& strides, int64_t offset, int64_t size);

/// Drops axes of length 1 and merges neighbours that every operand steps through evenly. `shape`
/// and each entry of `strides` are rewritten, and keep at least one axis.
void collapse(Shape& shape, std::span<Strides> strides);

/// The offset, in elements, of the `index`th element in row-major order.
inline int64_t offset_of(int64_t index, std::span<const int64_t> shape,
                         std::span<const int64_t> strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0 && index != 0;) {
    offset += (index % shape[axis]) * strides[axis];
    index /= shape[axis];
  }
  return offset;
}

/// Steps through a non-empty shape in row-major order, keeping N operands' offsets without
/// dividing. Each of `strides` must outlive it and cover at least the axes of `shape`.
template <size_t N>
class Odometer {
 public:
  Odometer(std::span<const int64_t> shape, const std::array<const int64_t*, N>& strides,
           int64_t start = 0)
      : shape_(shape), strides_(strides), position_(shape.size(), 0) {
    for (size_t axis = shape.size(); axis-- > 0 && start != 0;) {
      position_[axis] = start % shape[axis];
      start /= shape[axis];
      move(axis, position_[axis]);
    }
  }

  int64_t offset(size_t operand = 0) const { return offsets_[operand]; }

  void next() {
    for (size_t axis = shape_.size(); axis-- > 0;) {
      if (++position_[axis] < shape_[axis]) return move(axis, 1);
      position_[axis] = 0;
      move(axis, 1 - shape_[axis]);
    }
  }

 private:
  void move(size_t axis, int64_t steps) {
    for (size_t i = 0; i < N; ++i) offsets_[i] += steps * strides_[i][axis];
  }

  std::span<const int64_t> shape_;
  std::array<const int64_t*, N> strides_;
  std::array<int64_t, N> offsets_{};
  Shape position_;
};

}  // namespace brazen
