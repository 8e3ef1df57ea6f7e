// Arrays from other libraries' memory, through DLPack or the buffer protocol.

#include <nanobind/ndarray.h>

#include <memory>
#include <stdexcept>

#include "array/array_object.h"
#include "array/dlpack_types.h"
#include "array/retire.h"
#include "brazen/cuda.h"
#include "brazen/elementwise.h"

namespace brazen::python {
namespace {

using Foreign = nb::ndarray<nb::ro>;

constexpr nb::dlpack::dtype kComplex128{static_cast<uint8_t>(nb::dlpack::dtype_code::Complex), 128,
                                        1};

/// Memory that we can read in place.
struct Source {
  Foreign memory;
  Dtype dtype;  ///< For complex128, that of the parts.
};

bool is_on_gpu(const Foreign& memory) { return memory.device_type() == nb::device::cuda::value; }

bool has_dlpack(nb::handle object) noexcept {
  return nb::type_lookup(object.type(), "__dlpack__").is_valid();
}

/// The object that nanobind can safely read in this one's place, or None.
nb::object exporter_of(nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) {
    // PyTorch keeps conjugation and negation as flags on a tensor, and DLPack drops them.
    const bool has_flags = nb::hasattr(object, "resolve_conj");
    return has_flags ? object.attr("resolve_conj")().attr("resolve_neg")() : nb::borrow(object);
  }
  if (has_dlpack(object)) return nb::borrow(object);
  // Some buffers, such as those of ctypes, leave out their strides, and a memoryview adds them.
  if (PyObject* view = PyMemoryView_FromObject(object.ptr())) return nb::steal(view);
  PyErr_Clear();
  return nb::none();
}

/// Gives nothing if the elements are unknown to us, unaligned, or in the other byte order.
std::optional<Source> open_in_place(nb::handle object) {
  const nb::object exporter = exporter_of(object);
  if (exporter.is_none()) return std::nullopt;
  Foreign memory;
  if (!nb::try_cast(exporter, memory, /*convert=*/false)) return std::nullopt;
  const bool is_readable = is_on_gpu(memory)
                               ? memory.device_id() == 0 && memory.dtype() != kComplex128 &&
                                     is_available(DeviceType::gpu)
                               : memory.device_type() == nb::device::cpu::value ||
                                     memory.device_type() == nb::device::cuda_host::value;
  if (!is_readable) {
    throw std::invalid_argument("[array] Cannot read this " + type_name_of(object) +
                                " on the device that it is on. Move it to the CPU first.");
  }
  const std::optional<Dtype> dtype =
      memory.dtype() == kComplex128 ? float64 : from_dlpack_type(memory.dtype());
  if (!dtype || reinterpret_cast<uintptr_t>(memory.data()) % size_of(*dtype) != 0) {
    return std::nullopt;
  }
  return Source{std::move(memory), *dtype};
}

/// NumPy's bfloat16 comes from the ml_dtypes package, and neither protocol carries it.
bool is_numpy_bfloat16(nb::handle object) {
  const nb::object dtype = nb::getattr(object, "dtype", nb::none());
  return nb::getattr(dtype, "name", nb::none()).equal(nb::str("bfloat16"));
}

/// Has NumPy rewrite what `open_in_place` cannot read.
Source open_through_numpy(nb::handle object) {
  // Asking the object itself raises its own reason for refusing.
  if (PyObject_CheckBuffer(object.ptr()) == 0) object.attr("__dlpack__")();

  const nb::object values = nb::module_::import_("numpy").attr("asarray")(object);
  const nb::object dtype = values.attr("dtype");
  const bool is_bfloat16 = is_numpy_bfloat16(values);
  const nb::object native = is_bfloat16 ? values.attr("view")("uint16").attr("copy")()
                                        : values.attr("astype")(dtype.attr("newbyteorder")("="));
  std::optional<Source> source = open_in_place(native);
  if (!source) {
    throw std::runtime_error("[array] No dtype holds elements of type " +
                             std::string(nb::str(dtype).c_str()) + ".");
  }
  if (is_bfloat16) source->dtype = bfloat16;
  return std::move(*source);
}

/// For complex128, the two parts make a further, last axis.
array borrow(const Source& source, std::function<void()> release, bool copied_on_gpu = false) {
  const Foreign& memory = source.memory;
  Shape shape(memory.shape_ptr(), memory.shape_ptr() + memory.ndim());
  Strides strides(memory.stride_ptr(), memory.stride_ptr() + memory.ndim());
  if (memory.dtype() == kComplex128) {
    for (int64_t& stride : strides) stride *= 2;
    shape.push_back(2);
    strides.push_back(1);
  }
  void* data = const_cast<void*>(memory.data());
  return is_on_gpu(memory)
             ? cuda::borrow(data, shape, strides, source.dtype, std::move(release), copied_on_gpu)
             : array::borrow(data, shape, strides, source.dtype, std::move(release));
}

array copy_as(const Source& source, Dtype dtype) {
  const array borrowed = borrow(source, [] {}, /*copied_on_gpu=*/true);
  if (is_on_gpu(source.memory)) return astype(borrowed, dtype);
  if (source.memory.dtype() != kComplex128) {
    array result = array::uninitialized(borrowed.shape(), dtype);
    borrowed.copy_elements(result.data(), dtype);
    return result;
  }
  const Shape& shape = borrowed.shape();
  const array result = array::uninitialized(Shape(shape.begin(), shape.end() - 1), complex64);
  borrowed.copy_elements(result.data(), float32);
  return astype(result, dtype);
}

array without_copy(const char* op, nb::handle object, std::optional<Dtype> dtype) {
  if (const array* own = as_array(object)) {
    if (dtype.value_or(own->dtype()) == own->dtype()) return *own;
  } else if (const auto source = is_foreign_array(object) ? open_in_place(object) : std::nullopt) {
    const Dtype wanted = dtype.value_or(source->dtype == float64 ? float32 : source->dtype);
    if (wanted == source->dtype && source->memory.dtype() != kComplex128) {
      return borrow(*source, [memory = share_across_threads(source->memory)] {});
    }
  }
  throw std::invalid_argument(std::string("[") + op + "] Cannot convert this " +
                              type_name_of(object) +
                              " without a copy, and copy=False forbids one.");
}

array convert_or_share(const char* op, nb::handle object, std::optional<Dtype> dtype,
                       std::optional<bool> copy) {
  if (copy == false) return without_copy(op, object, dtype);
  const array* own = as_array(object);
  return own != nullptr && !copy ? astype(*own, dtype.value_or(own->dtype()))
                                 : array_from(object, dtype);
}

void bind_import(nb::module_& core) {
  core.def(
      "asarray",
      [](nb::handle a, std::optional<Dtype> dtype, std::optional<bool> copy) {
        return convert_or_share("asarray", a, dtype, copy);
      },
      "a"_a, "dtype"_a = nb::none(), nb::kw_only(), "copy"_a = nb::none(),
      "Convert to an array. With copy=False it shares the memory, which must then not change.");
  core.def(
      "from_dlpack",
      [](nb::handle x, std::optional<bool> copy) {
        if (!is_foreign_array(x)) throw nb::next_overload();
        return convert_or_share("from_dlpack", x, std::nullopt, copy);
      },
      nb::arg(), nb::kw_only(), "copy"_a = nb::none(),
      nb::sig("def from_dlpack(x: typing.Any, /, *, copy: bool | None = None) -> array"),
      "Convert another library's array. With copy=False it shares the memory.");
}

const Bindings kImport(bind_import);

}  // namespace

bool is_foreign_array(nb::handle object) noexcept {
  return PyObject_CheckBuffer(object.ptr()) != 0 ||
         PyCapsule_IsValid(object.ptr(), "dltensor") != 0 ||
         PyCapsule_IsValid(object.ptr(), "dltensor_versioned") != 0 || has_dlpack(object);
}

array from_foreign_array(nb::handle object, std::optional<Dtype> dtype, Cast cast) {
  std::optional<Source> source = open_in_place(object);
  if (!source) source = open_through_numpy(object);

  Dtype own = source->dtype == float64 ? float32 : source->dtype;
  if (source->memory.dtype() == kComplex128) own = complex64;
  const bool cast_applies = dtype && (cast == Cast::always || kind_of(*dtype) >= kind_of(own));
  return copy_as(*source, cast_applies ? *dtype : own);
}

}  // namespace brazen::python
