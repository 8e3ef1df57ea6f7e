#include "brazen/array.h"

#include <cstdlib>
#include <cstring>

#include "core/graph/node.h"
#include "core/memory/file_mapping.h"
#include "core/memory/placement.h"
#include "core/runtime/backend.h"
#include "core/runtime/engine.h"

namespace brazen {
namespace {

constinit thread_local uint64_t shape_reads = 0;

void convert_elements(const void* source, Dtype from, void* destination, Dtype to, int64_t count) {
  if (count == 0) return;
  if (from == to && to != bool_) {
    std::memcpy(destination, source, count * size_of(to));
    return;
  }
  visit_dtype(from, [&]<class From>() {
    visit_dtype(to, [&]<class To>() {
      for (int64_t i = 0; i < count; ++i) {
        if constexpr (std::is_same_v<From, bool>) {  // `view` can put any byte in a boolean array.
          static_cast<To*>(destination)[i] =
              convert<To>(static_cast<const uint8_t*>(source)[i] != 0);
        } else {
          static_cast<To*>(destination)[i] = convert<To>(static_cast<const From*>(source)[i]);
        }
      }
    });
  });
}

}  // namespace

uint64_t traced_shape_reads() { return shape_reads; }

array array::uninitialized(const Shape& shape, Dtype dtype) {
  if (checked_size("array", shape) > 1) return make_leaf(Tensor::empty(shape, dtype));
  array result = make_leaf(Tensor::wrap(nullptr, shape, dtype));
  result.node_->value.data = result.node_->scalar;
  return result;
}

array array::from_elements(const void* values, Dtype from, const Shape& shape, Dtype dtype) {
  array result = uninitialized(shape, dtype);
  convert_elements(values, from, result.node_->value.data, dtype, product(shape));
  return result;
}

array array::borrow(void* data, const Shape& shape, const Strides& strides, Dtype dtype,
                    std::function<void()> release) {
  const int64_t count = checked_size("array", shape);
  if (strides.size() != shape.size()) {
    fail("array", "The shape ", shape, " and the strides ", strides, " differ in length.");
  }
  return make_leaf({dtype, shape, strides, static_cast<std::byte*>(data),
                    Buffer::borrow(data, count * size_of(dtype), std::move(release))});
}

const Shape& array::checked_for(size_t count, const Shape& shape) {
  if (checked_size("array", shape) != static_cast<int64_t>(count)) {
    fail("array", "Cannot fit ", count, " elements into shape ", shape, ".");
  }
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): it is used in the same expression
  return shape;
}

array array::share(Node* node) {
  node->references.fetch_add(1, std::memory_order_relaxed);
  return adopt(node);
}

array::array(const array& other) noexcept : node_(other.node_) {
  if (node_ != nullptr) node_->references.fetch_add(1, std::memory_order_relaxed);
}

array& array::operator=(const array& other) noexcept {
  if (this != &other) *this = array(other);
  return *this;
}

Dtype array::dtype() const { return node_->value.dtype; }
int array::ndim() const { return node_->value.ndim(); }

const Shape& array::shape() const {
  if (node_->symbolic) ++shape_reads;
  return node_->value.shape;
}

int64_t array::shape(int axis) const {
  if (axis < -ndim() || axis >= ndim()) {
    fail<std::out_of_range>("shape", "Axis ", axis, " is out of bounds for shape ", shape(), ".");
  }
  return shape()[axis < 0 ? axis + ndim() : axis];
}

int64_t array::size() const { return product(shape()); }

bool array::is_available() const { return node_->is_available(); }

void array::eval() const {
  if (!node_->is_available() || node_->batch != 0) evaluate({this, 1});
  check_before_reading(node_->value.buffer);
}

void* array::evaluated_data() const {
  eval();
  return host_value(*node_).data;
}

const Strides& array::strides() const {
  eval();
  return host_strides(*node_);
}

void array::require_one_element() const {
  if (size() != 1) {
    fail("item", "Only an array of one element converts to a scalar, but the shape is ", shape(),
         ".");
  }
}

void array::copy_elements(void* destination, Dtype dtype) const {
  eval();
  const Tensor value = peek(*node_);
  if (value.is_row_major()) {
    return convert_elements(value.data, value.dtype, destination, dtype, value.size());
  }
  const bool converts = dtype != value.dtype || dtype == bool_;
  const Tensor packed = converts ? Tensor::empty(value.shape, value.dtype)
                                 : Tensor::wrap(destination, value.shape, dtype);
  backend_for(DeviceType::cpu)->copy(value, packed);
  if (converts) {
    convert_elements(packed.data, value.dtype, destination, dtype, value.size());
  }
}

}  // namespace brazen
