// Between a GGUF file's tensors and named arrays.

#include <set>

#include "brazen/io.h"
#include "io/gguf_header.h"
#include "io/load.h"
#include "io/sink.h"

namespace brazen {
namespace {

using io::quote;
using io::TensorInfo;

constexpr std::string_view kExtension = ".gguf";
constexpr std::string_view kSave = "save_gguf";

/// The name of the scales or the biases that go with a weight.
std::string companion_name(std::string_view weight, std::string_view suffix) {
  constexpr std::string_view kWeight = ".weight";
  if (weight.ends_with(kWeight)) weight.remove_suffix(kWeight.size());
  return cat(weight, suffix);
}

Shape with_row_length(Shape shape, int64_t length) {
  shape.back() = length;
  return shape;
}

/// The tensors and the metadata of all parts of a file.
struct Contents {
  struct Located {
    io::SharedSource source;
    TensorInfo info;
  };

  void add(const io::SharedSource& source, io::GgufHeader header) {
    for (TensorInfo& info : header.tensors) {
      if (!names.insert(info.name).second) {
        source->reject("There are two tensors named ", quote(info.name), ".");
      }
      tensors.push_back({source, std::move(info)});
    }
    metadata.merge(header.metadata);
  }

  std::vector<Located> tensors;
  std::set<std::string> names;
  GgufMetadata metadata;
};

/// "-00001-of-00003.gguf", for `index` 0.
std::string part_suffix(int64_t index, int64_t count) {
  const auto padded = [](int64_t number) {
    constexpr size_t kDigits = 5;
    const std::string digits = cat(number);
    return std::string(kDigits - std::min(kDigits, digits.size()), '0') + digits;
  };
  return cat("-", padded(index + 1), "-of-", padded(count), kExtension);
}

Contents read_contents(std::string_view op, const InputFile& file) {
  const std::string count_key = "split.count", index_key = "split.no";
  const std::string total_key = "split.tensors.count";
  const io::SharedSource named = io::open_or_invalid_argument(op, file);
  io::GgufHeader header = io::read_gguf_header(*named);
  Contents contents;
  const int64_t count = io::whole_number(header.metadata, count_key).value_or(1);
  if (count <= 1) {
    contents.add(named, std::move(header));
    return contents;
  }

  const int64_t index = io::whole_number(header.metadata, index_key).value_or(count);
  if (index >= count) named->reject("It is one of ", count, " parts, but split.no names none.");
  const std::string suffix = part_suffix(index, count);
  if (!file.path.ends_with(suffix)) {
    named->reject("It is part ", index + 1, " of ", count, ", and the others can be found only ",
                  "from a path that ends in ", suffix, ".");
  }
  const std::string stem = file.path.substr(0, file.path.size() - suffix.size());
  for (int64_t i = 0; i < count; ++i) {
    const io::SharedSource source =
        i == index ? named : io::open_or_invalid_argument(op, stem + part_suffix(i, count));
    io::GgufHeader part = i == index ? std::exchange(header, {}) : io::read_gguf_header(*source);
    if (io::whole_number(part.metadata, index_key) != i ||
        io::whole_number(part.metadata, count_key) != count) {
      source->reject("Its metadata does not say that it is part ", i + 1, " of ", count, ".");
    }
    contents.add(source, std::move(part));
  }
  const int64_t found = std::ssize(contents.tensors);
  if (const int64_t total = io::whole_number(contents.metadata, total_key).value_or(found);
      total != found) {
    named->reject("Its parts hold ", found, " tensors, and should hold ", total, ".");
  }
  // What is loaded is whole, and must not be saved as a part.
  for (const std::string& key : {count_key, index_key, total_key}) contents.metadata.erase(key);
  return contents;
}

Arrays load_unpacked(const io::SharedSource& source, const TensorInfo& tensor,
                     const std::vector<Spec>& specs, io::UnpackBlock unpack) {
  const auto fill = [unpack, offset = tensor.offset, blocks = tensor.blocks(),
                     block_bytes = tensor.type->block_bytes](const io::Source& from,
                                                             std::span<const Tensor> outputs) {
    io::for_each_piece(from, blocks, block_bytes, [&](int64_t first, int64_t count) {
      const Scratch<std::byte> stored(count * block_bytes);
      from.read(offset + first * block_bytes, count * block_bytes, stored.data());
      for (int64_t i = 0; i < count; ++i) unpack(&stored[i * block_bytes], first + i, outputs);
    });
  };
  return io::load_with(source, specs, fill);
}

/// The tensor itself, and after it its scales and biases if it has them.
Arrays load_tensor(const io::SharedSource& source, const TensorInfo& tensor, bool packed) {
  const io::TensorType& type = *tensor.type;
  if (type.dtype) return {io::load_plain(source, tensor.offset, {tensor.shape, *type.dtype})};
  const auto rows = [&](int64_t block_bytes, Dtype dtype) {
    const int64_t blocks = tensor.shape.back() / type.block_length;
    return Spec{with_row_length(tensor.shape, blocks * block_bytes / size_of(dtype)), dtype};
  };
  if (type.from_mode != nullptr) {
    if (packed) {
      return load_unpacked(source, tensor,
                           {rows(type.code_bytes, uint32), rows(type.scale_bytes(), uint8)},
                           type.to_mode);
    }
  } else if (packed) {
    return {io::load_plain(source, tensor.offset, rows(type.block_bytes, uint8))};
  } else if (type.to_mode != nullptr) {
    const Spec factors = rows(size_of(float16), float16);
    return load_unpacked(source, tensor, {rows(type.code_bytes, uint32), factors, factors},
                         type.to_mode);
  }
  return load_unpacked(source, tensor, {{tensor.shape, float16}}, type.to_float16);
}

/// The type and the shape in values that an array is saved with.
TensorInfo describe(const std::string& name, const array& a, const NamedStrings& types) {
  const auto stated = types.find(name);
  if (stated == types.end()) {
    if (const io::TensorType* type = io::tensor_type_of(a.dtype())) return {name, a.shape(), type};
    fail<std::runtime_error>(kSave, "GGUF has no ", a.dtype(), " tensors, and ", quote(name),
                             " is one. If it is packed, give its block type in `types`.");
  }
  const io::TensorType* type = io::tensor_type_named(stated->second);
  if (type == nullptr) {
    fail(kSave, "The type ", quote(stated->second), " of ", quote(name), " is unsupported.");
  }
  const bool has_scales = type->from_mode != nullptr;
  const Dtype dtype = type->dtype.value_or(has_scales ? uint32 : uint8);
  if (a.dtype() != dtype) {
    fail(kSave, "The type ", type->name, " takes a ", dtype, " array, but ", quote(name), " is ",
         a.dtype(), ". Saving does not convert or quantize.");
  }
  if (type->dtype) return {name, a.shape(), type};
  const int64_t block = (has_scales ? type->code_bytes : type->block_bytes) / size_of(dtype);
  if (a.ndim() == 0 || a.shape(-1) % block != 0) {
    fail(kSave, "The rows of ", quote(name), ", of shape ", a.shape(), ", are not whole ",
         type->name, " blocks of ", block, " elements.");
  }
  return {name, with_row_length(a.shape(), a.shape(-1) / block * type->block_length), type};
}

/// Checks the scales that go into an MXFP4 or NVFP4 tensor, and gives their name.
std::string scales_name(const TensorInfo& tensor, const NamedArrays& arrays) {
  std::string name = companion_name(tensor.name, ".scales");
  const int64_t blocks = tensor.shape.back() / tensor.type->block_length;
  const Shape shape = with_row_length(tensor.shape, blocks * tensor.type->scale_bytes());
  const auto scales = arrays.find(name);
  if (scales == arrays.end() || scales->second.dtype() != uint8 ||
      scales->second.shape() != shape) {
    fail(kSave, "The ", tensor.type->name, " tensor ", quote(tensor.name), " needs ", quote(name),
         ", a uint8 array of shape ", shape, ".");
  }
  return name;
}

void write_with_scales(io::Sink& sink, const TensorInfo& tensor, const NamedArrays& arrays) {
  const Tensor codes = io::row_major_elements(arrays.at(tensor.name));
  const Tensor scales = io::row_major_elements(arrays.at(scales_name(tensor, arrays)));
  const io::TensorType& type = *tensor.type;
  std::vector<std::byte> block(type.block_bytes);
  for (int64_t i = 0, count = tensor.blocks(); i < count; ++i) {
    type.from_mode(codes.data + i * type.code_bytes, scales.data + i * type.scale_bytes(),
                   block.data());
    sink.write(block.data(), std::ssize(block));
  }
}

}  // namespace

GgufFile load_gguf(const InputFile& file, bool packed) {
  Contents contents = read_contents("load_gguf", file);
  GgufFile result{.metadata = std::move(contents.metadata)};
  for (const auto& [source, tensor] : contents.tensors) {
    const Arrays parts = load_tensor(source, tensor, packed);
    const std::string names[] = {tensor.name, companion_name(tensor.name, ".scales"),
                                 companion_name(tensor.name, ".biases")};
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!result.arrays.emplace(names[i], parts[i]).second) {
        source->reject("The name ", quote(names[i]), " is needed twice, once for a part of a ",
                       "quantized tensor.");
      }
    }
  }
  return result;
}

NamedStrings gguf_tensor_types(const InputFile& file) {
  const Contents contents = read_contents("gguf_tensor_types", file);
  NamedStrings types;
  for (const auto& [source, tensor] : contents.tensors) types[tensor.name] = tensor.type->name;
  return types;
}

void save_gguf(const OutputFile& file, const NamedArrays& arrays, const GgufMetadata& metadata,
               const NamedStrings& types) {
  std::set<std::string> absorbed;
  for (const auto& [name, type] : types) {
    if (!arrays.contains(name)) fail(kSave, "`types` names ", quote(name), ", but no array does.");
    const TensorInfo tensor = describe(name, arrays.at(name), types);
    if (tensor.type->from_mode != nullptr) absorbed.insert(scales_name(tensor, arrays));
  }
  std::vector<TensorInfo> tensors;
  for (const auto& [name, a] : arrays) {
    if (!absorbed.contains(name)) tensors.push_back(describe(name, a, types));
  }
  const io::EncodedHeader header = io::encode_gguf_header(metadata, tensors);

  io::Sink sink(kSave, file, kExtension);
  sink.write(header.bytes);
  sink.pad_to(header.alignment);
  for (const TensorInfo& tensor : tensors) {
    if (tensor.type->from_mode != nullptr) {
      write_with_scales(sink, tensor, arrays);
    } else {
      sink.write_elements(arrays.at(tensor.name));
    }
    sink.pad_to(header.alignment);
  }
  sink.commit();
}

}  // namespace brazen
