#include "core/layout.h"

#include <algorithm>

#include "core/error.h"

namespace brazen {

int64_t checked_size(std::string_view op, const Shape& shape) {
  if (shape.size() > kMaxDims) {
    fail(op, "An array can have at most ", kMaxDims, " axes, not ", shape.size(), ".");
  }
  // Empty axes count as 1 here, so that strides and partial products cannot overflow either.
  int64_t bytes = sizeof(double);
  for (const int64_t length : shape) {
    if (length < 0) fail(op, "Negative dimensions are not allowed, but the shape is ", shape, ".");
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(length, 1), &bytes)) {
      fail<std::overflow_error>(op, "The shape ", shape, " has too many elements.");
    }
  }
  return product(shape);
}

Shape dims(const Shape& shape, int first, int last) {
  const int ndim = static_cast<int>(shape.size());
  const auto place = [ndim](int i) { return std::clamp(i < 0 ? i + ndim : i, 0, ndim); };
  return {shape.begin() + place(first), shape.begin() + std::max(place(first), place(last))};
}

Shape join(const Shape& front, const Shape& back) {
  Shape result = front;
  result.append(back.begin(), back.end());
  return result;
}

int normalize_axis(std::string_view op, int64_t axis, int ndim) {
  if (axis < -ndim || axis >= ndim) {
    fail<std::out_of_range>(op, "Axis ", axis, " is out of bounds for an array with ", ndim,
                            " dimensions.");
  }
  return static_cast<int>(axis < 0 ? axis + ndim : axis);
}

Axes normalize_axes(std::string_view op, const AxisSet& axes, int ndim) {
  Axes result;
  if (!axes.listed) {
    for (int axis = 0; axis < ndim; ++axis) result.push_back(axis);
    return result;
  }
  for (const int axis : *axes.listed) result.push_back(normalize_axis(op, axis, ndim));
  std::ranges::sort(result);
  if (std::ranges::adjacent_find(result) != result.end()) {
    fail(op, "An axis is repeated in ", *axes.listed, ".");
  }
  return result;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  int64_t* tail = result.end() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    if (tail[i] == 1) {
      tail[i] = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != tail[i]) {
      fail(op, "Shapes ", a, " and ", b, " cannot be broadcast.");
    }
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](int64_t have, int64_t want) { return have == 1 || have == want; });
}

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

bool is_row_major(const Shape& shape, const Strides& strides) {
  int64_t expected = 1;
  bool dense = true;
  for (size_t axis = shape.size(); axis-- > 0;) {
    dense = dense && (shape[axis] == 1 || strides[axis] == expected);
    expected *= shape[axis];
  }
  return dense || expected == 0;
}

Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& target) {
  Strides result(target.size() - shape.size(), 0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    result.push_back(shape[axis] == 1 ? 0 : strides[axis]);
  }
  return result;
}

std::optional<Strides> reshape_strides(const Shape& shape, const Strides& strides,
                                       const Shape& target) {
  if (is_row_major(shape, strides)) return row_major_strides(target);
  Shape runs = shape;
  Strides steps = strides;
  collapse(runs, {&steps, 1});

  // From the last axis on, each new axis must cut a whole factor off the run that it starts in.
  Strides result(target.size(), 0);
  size_t run = runs.size() - 1;
  for (size_t axis = target.size(); axis-- > 0;) {
    if (runs[run] == 1 && run > 0) --run;
    if (runs[run] % target[axis] != 0) return std::nullopt;
    result[axis] = steps[run];
    runs[run] /= target[axis];
    steps[run] *= target[axis];
  }
  return result;
}

bool stays_inside(const Shape& shape, const Strides& strides, int64_t offset, int64_t size) {
  if (shape.size() != strides.size()) return false;
  if (product(shape) == 0) return true;
  __int128_t lowest = offset;
  __int128_t highest = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (strides[axis] < 0 ? lowest : highest) +=
        static_cast<__int128_t>(strides[axis]) * (shape[axis] - 1);
  }
  return lowest >= 0 && highest < size;
}

void collapse(Shape& shape, std::span<Strides> strides) {
  size_t kept = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const bool merges = kept > 0 && std::ranges::all_of(strides, [&](const Strides& steps) {
                          return steps[kept - 1] == steps[axis] * shape[axis];
                        });
    if (merges) {
      shape[kept - 1] *= shape[axis];
    } else {
      shape[kept++] = shape[axis];
    }
    for (Strides& steps : strides) steps[kept - 1] = steps[axis];
  }
  shape.resize(kept);
  for (Strides& steps : strides) steps.resize(kept);
  if (kept == 0) {
    shape.push_back(1);
    for (Strides& steps : strides) steps.push_back(1);
  }
}

}  // namespace brazen
