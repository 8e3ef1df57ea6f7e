// NumPy's files: npy for one array, and npz, a zip archive of npy files.

#include <algorithm>

#include "brazen/io.h"
#include "core/runtime/backend.h"
#include "io/load.h"
#include "io/npy_header.h"
#include "io/zip.h"

namespace brazen {
namespace {

using io::quote;

constexpr std::string_view kNpy = ".npy";

int64_t data_bytes(const io::NpyHeader& header) {
  return product(header.spec.shape) * size_of(header.spec.dtype);
}

void swap_bytes(const Tensor& tensor) {
  const int64_t width = tensor.dtype == complex64 ? size_of(float32) : tensor.itemsize();
  std::byte* const end = tensor.data + tensor.nbytes();
  for (std::byte* number = tensor.data; number != end; number += width) {
    std::reverse(number, number + width);
  }
}

/// Fills `output` from the elements as they are stored, which `read` gives.
void fill_elements(const io::NpyHeader& header, const Tensor& output, const io::ReadNext& read) {
  const bool transposed = header.column_major && output.ndim() > 1 && output.size() > 0;
  Tensor stored = transposed ? Tensor::empty(output.shape, output.dtype) : output;
  read(stored.data, stored.nbytes());
  if (header.big_endian) swap_bytes(stored);
  if (stored.dtype == bool_) io::normalize_bools(stored.data, stored.size());
  if (!transposed) return;
  int64_t stride = 1;
  for (int axis = 0; axis < stored.ndim(); ++axis) {
    stored.strides[axis] = std::exchange(stride, stride * stored.shape[axis]);
  }
  backend_for(DeviceType::cpu)->copy(stored, output);
}

io::ReadNext reading(io::ZipEntryReader& reader) {
  return [&reader](std::byte* destination, int64_t bytes) { reader.read(destination, bytes); };
}

array load_entry(const io::SharedSource& source, const io::ZipEntry& entry) {
  io::ZipEntryReader start(*source, entry);
  const io::NpyHeader header = io::read_npy_header(*source, entry.name, reading(start));
  if (header.bytes + data_bytes(header) != entry.bytes) {
    source->reject("The entry ", quote(entry.name), " has ", entry.bytes - header.bytes,
                   " bytes of data, but its shape ", header.spec.shape, " of ", header.spec.dtype,
                   " takes ", data_bytes(header), ".");
  }
  const auto fill = [entry, header](const io::Source& from, std::span<const Tensor> outputs) {
    // From the start again, since the checksum covers the header too.
    io::ZipEntryReader reader(from, entry);
    reader.read(Scratch<std::byte>(header.bytes).data(), header.bytes);
    fill_elements(header, outputs[0], reading(reader));
  };
  return io::load_with(source, {header.spec}, fill)[0];
}

void save_archive(std::string_view op, const OutputFile& file, const NamedArrays& arrays,
                  bool compresses) {
  if (std::ssize(arrays) > io::kMaxArrays) {
    fail(op, "A file may have ", io::kMaxArrays, " arrays, but there are ", arrays.size(), ".");
  }
  int64_t directory_bytes = 0;
  for (const auto& [name, a] : arrays) {
    directory_bytes += io::ZipWriter::directory_bytes(name.size() + kNpy.size());
    if (!io::is_utf8(name) || name.find('\0') != std::string::npos ||
        name.size() + kNpy.size() > io::ZipWriter::kMaxName) {
      fail(op, "The name ", quote(name), " must be UTF-8 with no zero byte, and at most ",
           io::ZipWriter::kMaxName - kNpy.size(), " bytes long.");
    }
  }
  if (directory_bytes > io::kMaxDirectoryBytes) {
    fail(op, "The names need a zip directory of ", directory_bytes, " bytes, and the limit is ",
         io::kMaxDirectoryBytes, ".");
  }
  io::Sink sink(op, file, ".npz");
  io::ZipWriter archive(sink, compresses);
  for (const auto& [name, a] : arrays) {
    const std::string header = io::encode_npy_header(a.shape(), a.dtype());
    const Tensor elements = io::row_major_elements(a);
    archive.add(cat(name, kNpy),
                {std::as_bytes(std::span(header)), std::span(elements.data, elements.nbytes())});
  }
  archive.finish();
  sink.commit();
}

}  // namespace

array load_npy(const InputFile& file) {
  const auto source = std::make_shared<const io::Source>("load", file);
  source->require_magic(io::kNpyMagic, "npy");
  // With no reading ahead, so that a Reader is left where the next array in its stream begins.
  int64_t position = 0;
  const io::NpyHeader header =
      io::read_npy_header(*source, "array", [&](std::byte* destination, int64_t bytes) {
        source->require(position, bytes, "the header");
        source->read(std::exchange(position, position + bytes), bytes, destination);
      });
  source->require(header.bytes, data_bytes(header), cat("an array of shape ", header.spec.shape));
  const auto fill = [header](const io::Source& from, std::span<const Tensor> outputs) {
    fill_elements(header, outputs[0], [&](std::byte* destination, int64_t bytes) {
      io::read_in_pieces(from, header.bytes, bytes, destination);
    });
  };
  return io::load_with(source, {header.spec}, fill)[0];
}

void save(const OutputFile& file, const array& arr) {
  io::Sink sink("save", file, kNpy);
  sink.write(io::encode_npy_header(arr.shape(), arr.dtype()));
  sink.write_elements(arr);
  sink.commit();
}

NamedArrays load_npz(const InputFile& file) {
  const io::SharedSource source = io::open_or_invalid_argument("load_npz", file);
  NamedArrays arrays;
  for (const io::ZipEntry& entry : io::read_zip_directory(*source)) {
    if (entry.name.ends_with('/') && entry.bytes == 0) continue;  // A folder.
    std::string_view name = entry.name;
    if (name.ends_with(kNpy)) name.remove_suffix(kNpy.size());
    if (!arrays.emplace(name, load_entry(source, entry)).second) {
      source->reject("There are two arrays named ", quote(name), ".");
    }
  }
  return arrays;
}

void savez(const OutputFile& file, const NamedArrays& arrays) {
  save_archive("savez", file, arrays, false);
}

void savez_compressed(const OutputFile& file, const NamedArrays& arrays) {
  save_archive("savez_compressed", file, arrays, true);
}

}  // namespace brazen
