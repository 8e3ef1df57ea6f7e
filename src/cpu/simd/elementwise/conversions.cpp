// Loops that widen, narrow and cast blocks.

#include "cpu/block.h"
#include "cpu/simd/base/rows.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

template <class T>
constexpr bool kHalf = is_half(dtype_of<T>);

template <class T>
BRAZEN_INLINE Computed<T> widened(const T* source) {
  // `view` can put any byte in a boolean array.
  if constexpr (std::is_same_v<T, bool>) return *reinterpret_cast<const uint8_t*>(source) != 0;
  return *source;
}

template <class T>
void load_block(void* out, const void* source, int64_t rows, int64_t columns, int64_t row_stride,
                int64_t column_stride) {
  // With rows this short, the inner loop does better down the columns.
  constexpr int64_t kShortRow = 8;
  if (columns < kShortRow && rows > columns) {
    for (int64_t column = 0; column < columns; ++column) {
      const T* from = static_cast<const T*>(source) + column * column_stride;
      Computed<T>* to = static_cast<Computed<T>*>(out) + column;
      for (int64_t row = 0; row < rows; ++row) to[row * columns] = widened(from + row * row_stride);
    }
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    const T* __restrict from = static_cast<const T*>(source) + row * row_stride;
    Computed<T>* __restrict to = static_cast<Computed<T>*>(out) + row * columns;
    if (column_stride == 0) {
      const Computed<T> value = widened(from);
      for (int64_t i = 0; i < columns; ++i) to[i] = value;
    } else if (column_stride == -1) {
      for (int64_t i = 0; i < columns; ++i) to[i] = widened(from - i);
    } else if (column_stride != 1) {
      for (int64_t i = 0; i < columns; ++i) to[i] = widened(from + i * column_stride);
    } else if constexpr (kHalf<T> || std::is_same_v<T, float>) {
      convert_row(from, to, columns);
    } else {
      for (int64_t i = 0; i < columns; ++i) to[i] = widened(from + i);
    }
  }
}

template <class T>
void store_block(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  const auto* from = static_cast<const Computed<T>*>(a);
  T* to = static_cast<T*>(out);
  if constexpr (kHalf<T>) {
    convert_row(from, to, count);
  } else {
#pragma GCC ivdep
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(from[i]);
  }
}

template <class From, class To>
void cast_block(void* out, const void* a, const void* b, const void* c, int64_t count) {
  const auto* from = static_cast<const From*>(a);
  auto* to = static_cast<Computed<To>*>(out);
  if constexpr (!kHalf<To>) {
#pragma GCC ivdep
    for (int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
  } else if constexpr (std::is_same_v<From, float>) {
    for_each_vector(count, [=](auto at) { at.put(to, rounded<To>(at.get(from))); });
  } else {
    conversion_loops.cast[dtype_of<From>][float32](out, a, b, c, count);
    conversion_loops.cast[float32][dtype_of<To>](out, out, b, c, count);
  }
}

}  // namespace

constinit const ConversionLoops conversion_loops = [] {
  ConversionLoops loops;
  const auto add_dtype = [&]<class T>() {
    loops.load[dtype_of<T>] = load_block<T>;
    loops.store[dtype_of<T>] = store_block<T>;
    ComputeTypes::each(
        [&]<class From>() { loops.cast[dtype_of<From>][dtype_of<T>] = cast_block<From, T>; });
  };
  ComputeTypes::each(add_dtype);
  NarrowTypes::each(add_dtype);
  return loops;
}();

}  // namespace brazen::cpu::BRAZEN_ISA
