#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "brazen/dtype.h"
#include "brazen/small_vector.h"
#include "brazen/stream.h"

namespace brazen {

using Shape = SmallVector<int64_t>;
/// Steps between neighbours on each axis, in elements. They may be zero or negative.
using Strides = SmallVector<int64_t>;
/// Axis numbers; negative ones count from the end.
using Axes = SmallVector<int>;

/// The most axes that an array can have.
inline constexpr int kMaxDims = 64;

/// One axis, several, or by default all of them.
struct AxisSet {
  AxisSet() = default;
  AxisSet(std::nullopt_t /*all*/) {}
  AxisSet(int axis) : listed(Axes{axis}) {}
  AxisSet(std::initializer_list<int> axes) : listed(Axes(axes)) {}
  AxisSet(Axes axes) : listed(std::move(axes)) {}

  std::optional<Axes> listed;
};

struct Node;

/// A handle to an immutable value that is computed when it is first needed. Copies are cheap and
/// share the value.
class array {
 public:
  /// A scalar. A double gives float32 unless `dtype` says otherwise.
  template <Element T>
  explicit array(T value, Dtype dtype = default_dtype<T>())
      : array(from_elements(&value, dtype_of<T>, {}, dtype)) {}

  template <Element T>
  array(std::initializer_list<T> values, Dtype dtype = default_dtype<T>())
      : array(values.begin(), {static_cast<int64_t>(values.size())}, dtype) {}

  /// Copies row-major `values`, converting them to `dtype`.
  template <Element T>
  array(const T* values, const Shape& shape, Dtype dtype = default_dtype<T>())
      : array(from_elements(values, dtype_of<T>, shape, dtype)) {}

  template <Element T>
  array(const std::vector<T>& values, const Shape& shape, Dtype dtype = default_dtype<T>())
      : array(values.data(), checked_for(values.size(), shape), dtype) {}

  /// Copies row-major elements of dtype `from`, converting them to `dtype`.
  static array from_elements(const void* values, Dtype from, const Shape& shape, Dtype dtype);

  /// An evaluated, row-major array for the caller to fill through `data()` before any other use.
  static array uninitialized(const Shape& shape, Dtype dtype);

  /// Uses memory that someone else owns, without a copy. Brazen never writes to it. `release` runs,
  /// on any thread, when the last array that uses the memory is gone.
  static array borrow(void* data, const Shape& shape, const Strides& strides, Dtype dtype,
                      std::function<void()> release);

  array(const array& other) noexcept;
  array(array&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
  array& operator=(const array& other) noexcept;
  array& operator=(array&& other) noexcept {
    std::swap(node_, other.node_);
    other.reset();
    return *this;
  }
  ~array() { reset(); }

  Dtype dtype() const;
  int ndim() const;
  const Shape& shape() const;
  /// The length of one axis; a negative axis counts from the end.
  int64_t shape(int axis) const;
  int64_t size() const;
  int64_t itemsize() const { return size_of(dtype()); }
  int64_t nbytes() const { return size() * itemsize(); }

  /// Whether the value has been computed.
  bool is_available() const;
  void eval() const;

  /// Evaluates, and gives the first element. The memory lives, unchanged, as long as this handle.
  template <class T = void>
  T* data() const {
    return static_cast<T*>(evaluated_data());
  }
  /// Evaluates, and gives the layout of `data()`.
  const Strides& strides() const;

  /// Evaluates an array of one element, and converts that to T.
  template <Element T>
  T item() const {
    T value;
    require_one_element();
    copy_elements(&value, dtype_of<T>);
    return value;
  }
  /// Evaluates, and gives the elements in row-major order, converted to T.
  template <Element T>
  std::vector<T> to_vector() const {
    std::vector<T> values(size());
    copy_elements(values.data(), dtype_of<T>);
    return values;
  }
  /// Evaluates, and writes the elements in row-major order, converted to `dtype`.
  void copy_elements(void* destination, Dtype dtype) const;

  /// Whether both handles stand for the same node of the graph.
  bool is(const array& other) const { return node_ == other.node_; }

  /// The library's view of the graph. `share` adds a reference, and `adopt` takes one over.
  Node* node() const { return node_; }
  static array share(Node* node);
  static array adopt(Node* node) { return {node, Adopt{}}; }

 private:
  struct Adopt {};
  array(Node* node, Adopt /*tag*/) : node_(node) {}

  template <class T>
  static constexpr Dtype default_dtype() {
    return dtype_of<T> == float64 ? float32 : dtype_of<T>;
  }
  static const Shape& checked_for(size_t count, const Shape& shape);
  static void release(Node* node) noexcept;

  void reset() noexcept {
    if (node_ != nullptr) release(std::exchange(node_, nullptr));
  }
  void* evaluated_data() const;
  void require_one_element() const;

  Node* node_;
};

using Arrays = std::vector<array>;
using OptionalArray = std::optional<array>;

}  // namespace brazen
