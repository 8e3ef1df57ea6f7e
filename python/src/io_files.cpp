#include "io_files.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace brazen::python {
namespace {

// A file object gets copies of this size, never a view of an array's memory, which it might keep.
constexpr int64_t kChunkBytes = int64_t{1} << 20;

template <class Error>
[[noreturn]] void refuse(std::string_view op, const std::string& why) {
  throw Error("[" + std::string(op) + "] " + why);
}

bool is_instance(nb::handle object, const char* module, const char* type) {
  return nb::isinstance(object, nb::module_::import_(module).attr(type));
}

void check_file_object(std::string_view op, nb::handle file, const char* method) {
  if (!nb::hasattr(file, method) || is_instance(file, "io", "TextIOBase")) {
    refuse<std::invalid_argument>(
        op, std::string("The file must be a path or a file object in binary mode, but is a ") +
                nb::inst_name(file).c_str() + ".");
  }
  if (nb::bool_(nb::getattr(file, "closed", nb::none()))) {
    refuse<std::runtime_error>(op, "The file object is closed.");
  }
}

bool can_seek(nb::handle file) {
  return nb::hasattr(file, "seekable") ? bool(nb::bool_(file.attr("seekable")()))
                                       : nb::hasattr(file, "seek");
}

}  // namespace

std::optional<std::string> to_path(nb::handle object) {
  if (!nb::isinstance<nb::str>(object) && !is_instance(object, "os", "PathLike")) return {};
  const nb::bytes encoded(nb::module_::import_("os").attr("fsencode")(object));
  return std::string(encoded.c_str(), encoded.size());
}

InputArgument::InputArgument(std::string_view op, nb::handle file)
    : op_(op), path_(to_path(file)), name_(path_), file_(nb::borrow(file)) {
  if (path_) return;
  check_file_object(op, file, "readinto");
  name_ = to_path(nb::getattr(file, "name", nb::none()));
  if (!can_seek(file)) file_ = nb::module_::import_("io").attr("BytesIO")(file.attr("read")());
  start_ = nb::cast<int64_t>(file_.attr("tell")());
}

int64_t InputArgument::size() {
  file_.attr("seek")(0, SEEK_END);
  return std::max<int64_t>(0, nb::cast<int64_t>(file_.attr("tell")()) - start_);
}

void InputArgument::read(int64_t offset, int64_t bytes, void* destination) {
  file_.attr("seek")(start_ + offset);
  for (int64_t done = 0; done < bytes;) {
    const int64_t wanted = std::min(bytes - done, kChunkBytes);
    const nb::bytearray chunk(nb::handle(reinterpret_cast<PyObject*>(&PyByteArray_Type))(wanted));
    int64_t count = 0;
    if (!nb::try_cast(file_.attr("readinto")(chunk), count) || count <= 0 ||
        count > std::min(wanted, static_cast<int64_t>(chunk.size()))) {
      refuse<std::runtime_error>(op_, "The file object gave no more data at byte " +
                                          std::to_string(offset + done) + ", before its end.");
    }
    std::memcpy(static_cast<char*>(destination) + done, chunk.data(), count);
    done += count;
  }
}

OutputArgument::OutputArgument(std::string_view op, nb::handle file)
    : op_(op), path_(to_path(file)), file_(file) {
  if (!path_) check_file_object(op, file, "write");
}

void OutputArgument::write(const void* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const int64_t offered = std::min(bytes - done, kChunkBytes);
    const nb::object answer =
        file_.attr("write")(nb::bytes(static_cast<const char*>(data) + done, offered));
    // An unbuffered file may take only a part, or answer None for nothing. From any other object,
    // None means that it took everything.
    int64_t count = 0;
    if (!nb::try_cast(answer, count) && !is_instance(file_, "io", "RawIOBase")) count = offered;
    if (count <= 0) refuse<std::runtime_error>(op_, "The file object takes no more data.");
    done += std::min(count, offered);
  }
}

}  // namespace brazen::python
