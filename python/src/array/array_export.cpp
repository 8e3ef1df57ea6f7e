// Exports an array's memory to other libraries: the buffer protocol, NumPy, DLPack and pickle.
//
// Every export holds an `array` handle of its own. So it keeps its values when the Python object is
// repointed, as by `x += 1`, and no later op reuses its memory. Consumers do not say whether they
// will write, so an object whose memory other arrays read first moves to a copy.

#include <nanobind/stl/pair.h>

#include <memory>
#include <set>
#include <stdexcept>
#include <utility>

#include "array/array_object.h"
#include "array/dlpack_types.h"
#include "brazen/cuda.h"
#include "brazen/shape.h"
#include "brazen/storage.h"

namespace brazen::python {
namespace {

/// By dtype number. bfloat16 has no code, so it gets a name that no reader can mistake for one.
constexpr const char* kFormats[kDtypeCount] = {"?", "B", "H", "I", "Q", "b",        "h",
                                               "i", "q", "e", "f", "d", "bfloat16", "Zf"};

array evaluated_copy(const array& a) {
  array result = array::uninitialized(a.shape(), a.dtype());
  a.copy_elements(result.data(), a.dtype());
  return result;
}

/// An object's value, in memory that no array made before the object's first live export reads. It
/// is made and dropped with the GIL held.
class Claim {
 public:
  explicit Claim(PyObject* object)
      : value_(unshared_value(object)), entry_(live().emplace(object, value_.node())) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { live().erase(entry_); }

  const array& value() const { return value_; }

 private:
  using Claims = std::multiset<std::pair<const PyObject*, const Node*>>;

  // Never destroyed, as exports may outlive static objects.
  static Claims& live() {
    static auto* const claims = new Claims;
    return *claims;
  }

  static array unshared_value(PyObject* object) {
    array& own = self_array(object);
    // Evaluating and copying let in other threads, which may repoint the object.
    while (true) {
      array(own).eval();
      if (!own.is_available()) continue;
      if (live().contains({object, own.node()}) || is_borrowed(own) || !is_shared(own)) return own;
      const array shared = own;
      const array copy = unshared_copy(shared);
      if (own.is(shared)) return own = copy;
    }
  }

  array value_;
  Claims::iterator entry_;
};

/// An export of an object's memory on the host.
struct HostExport {
  explicit HostExport(PyObject* object) : claim(object), writes(claim.value()) {}

  Claim claim;
  HostLoan writes;
};

/// What a Py_buffer points to.
struct ExportedBuffer {
  explicit ExportedBuffer(PyObject* object)
      : host(object), shape(value.shape()), steps(value.strides()) {
    for (int64_t& step : steps) step *= value.itemsize();
  }

  void describe(Py_buffer& view) {
    view.buf = value.data();
    view.len = value.nbytes();
    view.itemsize = value.itemsize();
    view.readonly = static_cast<int>(is_borrowed(value));
    view.ndim = value.ndim();
    view.format = const_cast<char*>(kFormats[static_cast<int>(value.dtype())]);
    view.shape = shape.data();
    view.strides = steps.data();
    view.suboffsets = nullptr;
  }

  HostExport host;
  const array& value = host.claim.value();
  Shape shape;
  Strides steps;  ///< In bytes.
};

int fill_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  return guarded(-1, [&] {
    const auto asks = [flags](int request) { return (flags & request) == request; };
    auto exported = std::make_unique<ExportedBuffer>(self);
    exported->describe(*view);

    const bool needs_rows = !asks(PyBUF_STRIDES) || asks(PyBUF_C_CONTIGUOUS);
    if ((needs_rows || asks(PyBUF_ANY_CONTIGUOUS)) &&
        PyBuffer_IsContiguous(view, needs_rows ? 'C' : 'A') == 0) {
      exported = std::make_unique<ExportedBuffer>(nb::cast(evaluated_copy(exported->value)).ptr());
      exported->describe(*view);
      view->readonly = 1;  // A write to the copy would be lost.
    }
    if (asks(PyBUF_F_CONTIGUOUS) && PyBuffer_IsContiguous(view, 'F') == 0) {
      throw nb::buffer_error("[array] The memory is not in column-major order.");
    }
    if (asks(PyBUF_WRITABLE) && view->readonly != 0) {
      throw nb::buffer_error("[array] The memory is borrowed or strided, and cannot be written.");
    }
    if (!asks(PyBUF_FORMAT)) view->format = nullptr;
    if (!asks(PyBUF_STRIDES)) view->strides = nullptr;
    if (!asks(PyBUF_ND)) {
      view->ndim = 1;
      view->shape = nullptr;
    }
    view->internal = exported.release();
    view->obj = Py_NewRef(self);
    return 0;
  });
}

/// NumPy discards an error of the buffer protocol, and then calls `__array__`. An interrupt or a
/// GPU's fault would not come a second time, so the last error is kept for that call.
struct BufferFailure {
  nb::object weak_array, error;

  // Never destroyed, as the interpreter may be gone by then.
  static BufferFailure& last() {
    static auto* const failure = new BufferFailure;
    return *failure;
  }
};

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  BufferFailure::last() = {};
  if (fill_buffer(self, view, flags) == 0) return 0;
  return guarded(-1, [&] {
    nb::python_error raised;
    BufferFailure::last() = {nb::weakref(self), nb::borrow(raised.value())};
    raised.restore();
    return -1;
  });
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) {
  delete static_cast<ExportedBuffer*>(view->internal);
}

nb::object to_numpy(nb::handle self, nb::handle dtype, nb::handle copy) {
  const BufferFailure failure = std::exchange(BufferFailure::last(), {});
  if (self_array(self.ptr()).dtype() == bfloat16) {
    throw nb::type_error("[array] NumPy has no bfloat16. Convert with astype(float32) first.");
  }
  if (failure.error.is_valid() && failure.weak_array().is(self)) {
    PyErr_SetObject(failure.error.type().ptr(), failure.error.ptr());
    throw nb::python_error();
  }
  const nb::object asarray = nb::module_::import_("numpy").attr("asarray");
  const nb::object view = asarray(checked(PyMemoryView_FromObject(self.ptr())));
  nb::object result = asarray(view, dtype);
  if (copy.is_none()) return result;
  const bool copied = !result.attr("dtype").equal(view.attr("dtype"));
  if (nb::bool_(copy)) return copied ? result : result.attr("copy")();
  if (!copied) return result;
  throw std::invalid_argument("[array] Another dtype needs a copy, and copy=False forbids one.");
}

constexpr std::pair<int, int> kDlpackCpu{nb::device::cpu::value, 0};

constexpr std::pair<int, int> kDlpackGpu{nb::device::cuda::value, 0};

std::pair<int, int> dlpack_device(const array& a) {
  return origin_of(a) == DeviceType::gpu ? kDlpackGpu : kDlpackCpu;
}

/// The start of DLPack's DLManagedTensorVersioned, whose flags nanobind cannot all set.
struct VersionedHead {
  static constexpr uint64_t kReadOnly = 1, kCopied = 2;

  uint32_t major, minor;
  void* context;
  void (*deleter)(void*);
  uint64_t flags;
};

/// `owner` lives until the consumer has done with the memory.
template <class Owner>
nb::object capsule_of(const array& a, void* data, const Strides& strides,
                      std::unique_ptr<Owner> owner, int device, nb::handle max_version,
                      uint64_t flags) {
  const nb::capsule held(owner.release(),
                         [](void* ended) noexcept { delete static_cast<Owner*>(ended); });
  const SmallVector<size_t> shape(a.shape().begin(), a.shape().end());
  nb::ndarray<nb::array_api> tensor(data, shape.size(), shape.data(), held, strides.data(),
                                    to_dlpack_type(a.dtype()), device);
  nb::object capsule = tensor.cast().attr("__dlpack__")("max_version"_a = max_version);
  constexpr const char* kVersioned = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), kVersioned) != 0) {
    static_cast<VersionedHead*>(PyCapsule_GetPointer(capsule.ptr(), kVersioned))->flags = flags;
  } else if ((flags & VersionedHead::kReadOnly) != 0) {
    throw nb::buffer_error(
        "[__dlpack__] Borrowed memory is read-only, which DLPack before 1.0 cannot say. It needs a "
        "copy, and copy=False forbids one.");
  }
  return capsule;
}

nb::object export_on_gpu(nb::handle self, nb::handle max_version, std::optional<bool> copy) {
  struct GpuExport {
    std::optional<Claim> claim;
    cuda::SharedMemory memory;
  };
  auto owner = std::make_unique<GpuExport>();
  const array value =
      copy == true ? self_array(self.ptr()) : owner->claim.emplace(self.ptr()).value();
  const cuda::SharedMemory& memory = owner->memory = cuda::share(value, copy == true);
  if (memory.is_copy && copy == false) {
    throw nb::buffer_error(
        "[__dlpack__] Memory that is on the host, borrowed or reversed needs a copy, and "
        "copy=False forbids one.");
  }
  if (memory.is_copy) owner->claim.reset();
  return capsule_of(value, memory.data, memory.strides, std::move(owner), kDlpackGpu.first,
                    max_version, memory.is_copy ? VersionedHead::kCopied : 0);
}

nb::object export_on_host(nb::handle self, nb::handle max_version, bool copied) {
  const nb::object source =
      copied ? nb::cast(evaluated_copy(array(self_array(self.ptr())))) : nb::borrow(self);
  auto owner = std::make_unique<HostExport>(source.ptr());
  const array& value = owner->claim.value();
  const uint64_t flags = copied               ? VersionedHead::kCopied
                         : is_borrowed(value) ? VersionedHead::kReadOnly
                                              : 0;
  void* data = value.data();
  return capsule_of(value, data, value.strides(), std::move(owner), kDlpackCpu.first, max_version,
                    flags);
}

nb::object to_dlpack(nb::handle self, nb::handle stream, nb::handle max_version,
                     std::optional<std::pair<int, int>> device, std::optional<bool> copy) {
  const auto value = [&] { return self_array(self.ptr()); };
  // A consumer that knows of GPUs names a stream, or forbids copies. NumPy can read only the host.
  const bool takes_own_device = !stream.is_none() || copy == false;
  const auto wanted = device.value_or(takes_own_device ? dlpack_device(value()) : kDlpackCpu);
  if (wanted == kDlpackGpu && is_available(DeviceType::gpu)) {
    return export_on_gpu(self, max_version, copy);
  }
  if (wanted != kDlpackCpu) {
    throw nb::buffer_error(
        "[__dlpack__] The memory can be exported only for the CPU, or the GPU that is in use.");
  }
  // Without a device, the consumer gets the same view as through the buffer protocol.
  const bool moves = device && device_of(value()) != DeviceType::cpu;
  if (moves && copy == false) {
    throw nb::buffer_error("[__dlpack__] The array is on the GPU, and copy=False forbids a copy.");
  }
  // PyTorch ignores the read-only flag, and borrowed memory can be a read-only file mapping.
  const bool copied = copy ? *copy : moves || is_borrowed(value());
  return export_on_host(self, max_version, copied);
}

nb::object to_bytes(array a) {
  nb::object bytes = checked(PyBytes_FromStringAndSize(nullptr, a.nbytes()));
  a.copy_elements(PyBytes_AS_STRING(bytes.ptr()), a.dtype());
  return bytes;
}

// The pickled state is MLX's, so its pickles load too: a NumPy array, with bfloat16 as its bits,
// and the dtype's number.

nb::tuple get_state(array a) {
  // As borrowed memory it is exported read-only, and so without a copy.
  void* data = a.data();
  const nb::object bits = nb::cast(array::borrow(
      data, a.shape(), a.strides(), a.dtype() == bfloat16 ? uint16 : a.dtype(), [a] {}));
  return nb::make_tuple(to_numpy(bits, nb::none(), nb::none()), static_cast<int>(a.dtype()));
}

void set_state(array* self, const nb::tuple& state) {
  int number = 0;
  if (state.size() != 2 || !is_foreign_array(state[0]) || !nb::try_cast(state[1], number) ||
      number < 0 || number >= kDtypeCount) {
    throw std::invalid_argument("[array] The pickled state is not a NumPy array and a dtype.");
  }
  const auto dtype = static_cast<Dtype>(number);
  const array bits = from_foreign_array(state[0], dtype == bfloat16 ? uint16 : dtype);
  new (self) array(dtype == bfloat16 ? view(bits, bfloat16) : bits);
}

void bind_export(nb::module_& /*core*/) {
  array_class()
      .def("__array__", to_numpy, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", to_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", dlpack_device)
      .def("__bytes__", [](const array& a) { return to_bytes(a); })
      .def("__getstate__", [](const array& a) { return get_state(a); })
      .def("__setstate__", set_state);
}

const Bindings kExport(bind_export);

}  // namespace

void add_buffer_slots(Slots& slots) {
  slots.push_back(slot(Py_bf_getbuffer, get_buffer));
  slots.push_back(slot(Py_bf_releasebuffer, release_buffer));
}

}  // namespace brazen::python
