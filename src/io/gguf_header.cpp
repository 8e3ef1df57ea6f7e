#include "io/gguf_header.h"

#include <algorithm>
#include <bit>

#include "io/load.h"
#include "io/sink.h"

namespace brazen::io {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr uint32_t kVersion = 3;  // Version 2 differs only in having no big-endian files.

// The largest vocabularies take about 15 MB.
constexpr int64_t kMaxHeaderBytes = int64_t{256} << 20;
// Keys and inner lists together. Each takes some thirty times more memory than file.
constexpr int64_t kMaxValues = int64_t{1} << 20;
constexpr int kMaxDepth = 8;

constexpr int64_t kDefaultAlignment = 32;
constexpr int64_t kMaxAlignment = int64_t{1} << 24;
constexpr std::string_view kAlignmentRule =
    "The key general.alignment must be a uint32 power of two from 1 to 16777216.";

constexpr uint32_t kStringType = 8;
constexpr uint32_t kListType = 9;
/// The types of value, by number.
constexpr std::optional<Dtype> kNumberTypes[] = {
    uint8, int8, uint16, int16, uint32, int32, float32, bool_, {}, {}, uint64, int64, float64,
};

/// Gives nothing if the metadata breaks kAlignmentRule.
std::optional<int64_t> alignment_of(const GgufMetadata& metadata) {
  const std::string key = "general.alignment";
  if (!metadata.contains(key)) return kDefaultAlignment;
  const std::optional<int64_t> value = whole_number(metadata, key);
  const bool valid = value && std::get<array>(metadata.at(key).value).dtype() == uint32 &&
                     std::has_single_bit(static_cast<uint64_t>(*value)) && *value <= kMaxAlignment;
  return valid ? value : std::nullopt;
}

class HeaderReader {
 public:
  explicit HeaderReader(const Source& source) : source_(source), cursor_(source, "the header") {}

  GgufHeader read() {
    read_version();
    const auto tensor_count = cursor_.read<uint64_t>();
    const auto key_count = cursor_.read<uint64_t>();
    if (tensor_count > kMaxArrays) {
      source_.reject("It claims ", tensor_count, " tensors, and the limit is ", kMaxArrays, ".");
    }
    claim_values(key_count);

    GgufHeader header;
    for (uint64_t i = 0; i < key_count; ++i) {
      key_ = read_string();
      if (!header.metadata.emplace(key_, read_value()).second) {
        source_.reject("It has the key ", quote(key_), " twice.");
      }
    }
    const std::optional<int64_t> alignment = alignment_of(header.metadata);
    if (!alignment) source_.reject(kAlignmentRule);
    for (uint64_t i = 0; i < tensor_count; ++i) header.tensors.push_back(read_tensor(*alignment));

    const int64_t data_start = round_up(cursor_.position(), *alignment);
    std::vector<Extent> extents;
    for (TensorInfo& tensor : header.tensors) {
      tensor.offset = tensor.bytes() == 0 ? 0 : data_start + tensor.offset;
      source_.require(tensor.offset, tensor.bytes(), "the tensor " + quote(tensor.name));
      extents.push_back({tensor.offset, tensor.bytes(), tensor.name});
    }
    require_disjoint(source_, std::move(extents));
    return header;
  }

 private:
  void read_version() {
    source_.require_magic(kMagic, "GGUF");
    cursor_.read_string(kMagic.size());
    const auto version = cursor_.read<uint32_t>();
    if (version == __builtin_bswap32(kVersion)) {
      source_.reject("It is a big-endian GGUF file, which is unsupported.");
    }
    if (version != 2 && version != kVersion) {
      source_.reject("It has GGUF version ", version, ", and only 2 and 3 are supported.");
    }
  }

  /// To be called before making room for items that take at least `item_bytes` each.
  void claim_bytes(uint64_t count, uint64_t item_bytes) const {
    cursor_.require(count, item_bytes);
    if (cursor_.position() + count * item_bytes > kMaxHeaderBytes) {
      source_.reject("Its header is longer than the limit of ", kMaxHeaderBytes, " bytes.");
    }
  }

  void claim_values(uint64_t count) {
    if (count > values_left_) {
      source_.reject("It claims more keys and inner lists than the limit of ", kMaxValues, ".");
    }
    values_left_ -= count;
  }

  std::string read_string() {
    const auto bytes = cursor_.read<uint64_t>();
    claim_bytes(bytes, 1);
    return cursor_.read_string(bytes);
  }

  /// A list of `count` numbers, or without a count one alone.
  array read_numbers(uint32_t type, std::optional<uint64_t> count) {
    if (type >= std::size(kNumberTypes) || !kNumberTypes[type]) {
      source_.reject("The key ", quote(key_), " has the unknown type ", type, ".");
    }
    const Dtype dtype = *kNumberTypes[type];
    claim_bytes(count.value_or(1), size_of(dtype));
    array numbers =
        array::uninitialized(count ? Shape{static_cast<int64_t>(*count)} : Shape{}, dtype);
    cursor_.read(numbers.data(), numbers.nbytes());
    if (dtype == bool_) normalize_bools(numbers.data<std::byte>(), numbers.size());
    return numbers;
  }

  GgufValue read_value() {
    const auto type = cursor_.read<uint32_t>();
    if (type == kStringType) return {read_string()};
    return type == kListType ? read_list(1) : GgufValue{read_numbers(type, std::nullopt)};
  }

  GgufValue read_list(int depth) {
    if (depth > kMaxDepth) {
      source_.reject("The key ", quote(key_), " has lists nested more than ", kMaxDepth, " deep.");
    }
    const auto type = cursor_.read<uint32_t>();
    const auto count = cursor_.read<uint64_t>();
    if (type == kStringType) {
      claim_bytes(count, sizeof(uint64_t));
      std::vector<std::string> strings(count);
      for (std::string& text : strings) text = read_string();
      return {std::move(strings)};
    }
    if (type != kListType) return {read_numbers(type, count)};
    claim_values(count);
    std::vector<GgufValue> lists;
    while (lists.size() < count) lists.push_back(read_list(depth + 1));
    return {std::move(lists)};
  }

  TensorInfo read_tensor(int64_t alignment) {
    TensorInfo tensor{.name = read_string()};
    const auto reject = [&](const auto&... parts) {
      source_.reject("The tensor ", quote(tensor.name), parts...);
    };
    const auto ndim = cursor_.read<uint32_t>();
    if (ndim > kMaxDims) reject(" has ", ndim, " axes, and the limit is ", kMaxDims, ".");
    claim_bytes(ndim, sizeof(uint64_t));
    SmallVector<uint64_t> lengths(ndim);
    for (size_t axis = ndim; axis-- > 0;) lengths[axis] = cursor_.read<uint64_t>();
    tensor.shape = checked_shape(source_, tensor.name, lengths);

    const auto type = cursor_.read<uint32_t>();
    tensor.type = tensor_type_with_id(type);
    if (tensor.type == nullptr) {
      reject(" has the type ", describe_unsupported_type(type), ", which is unsupported.");
    }
    if ((ndim == 0 ? 1 : tensor.shape.back()) % tensor.type->block_length != 0) {
      reject(" has the shape ", tensor.shape, ", whose rows are not whole ", tensor.type->name,
             " blocks of ", tensor.type->block_length, " values.");
    }

    const auto offset = cursor_.read<uint64_t>();
    if (offset % alignment != 0) {
      reject(" has the offset ", offset, ", which is not aligned to ", alignment, " bytes.");
    }
    if (offset > INT64_MAX / 2) reject(" has the impossible offset ", offset, ".");
    tensor.offset = static_cast<int64_t>(offset);
    return tensor;
  }

  const Source& source_;
  Cursor cursor_;
  std::string key_;  ///< The one whose value is being read.
  uint64_t values_left_ = kMaxValues;
};

/// Refuses whatever HeaderReader would.
class HeaderWriter {
 public:
  EncodedHeader encode(const GgufMetadata& metadata, const std::vector<TensorInfo>& tensors) {
    const std::optional<int64_t> alignment = alignment_of(metadata);
    if (!alignment) fail(kOp, kAlignmentRule);
    bytes_ = kMagic;
    append_value(bytes_, kVersion);
    append_value<uint64_t>(bytes_, tensors.size());
    append_value<uint64_t>(bytes_, metadata.size());
    for (const auto& [key, value] : metadata) {
      key_ = key;
      put_string(key);
      put_value(value, 0);
    }
    int64_t offset = 0;
    for (const TensorInfo& tensor : tensors) {
      put_string(tensor.name);
      append_value<uint32_t>(bytes_, tensor.shape.size());
      for (size_t axis = tensor.shape.size(); axis-- > 0;) append_value(bytes_, tensor.shape[axis]);
      append_value(bytes_, tensor.type->id);
      append_value(bytes_, offset);
      offset = round_up(offset + tensor.bytes(), *alignment);
    }
    if (std::ssize(bytes_) > kMaxHeaderBytes || values_ > kMaxValues ||
        std::ssize(tensors) > kMaxArrays) {
      fail(kOp, "A file may have ", kMaxArrays, " tensors, ", kMaxValues, " keys and inner lists, ",
           "and a header of ", kMaxHeaderBytes, " bytes. This one would have ", tensors.size(),
           ", ", values_, " and ", bytes_.size(), ".");
    }
    return {std::move(bytes_), *alignment};
  }

 private:
  static constexpr std::string_view kOp = "save_gguf";

  void put_string(std::string_view text) {
    append_value<uint64_t>(bytes_, text.size());
    bytes_ += text;
  }

  /// Writes what precedes `count` items of `type`, or without a count one that stands alone.
  /// `depth` is how many lists it is inside.
  void put_type(uint32_t type, std::optional<uint64_t> count, int depth) {
    if (depth == kMaxDepth || (depth > 0 && !count)) {
      fail(kOp, "Under the key ", quote(key_), ", a list must hold only strings or only lists and ",
           "arrays of one axis, nested at most ", kMaxDepth, " deep.");
    }
    // The items of a list share the type that it states.
    if (count && depth == 0) append_value(bytes_, kListType);
    append_value(bytes_, type);
    if (count) append_value(bytes_, *count);
  }

  void put_numbers(const array& numbers, int depth) {
    const auto* type = std::ranges::find(kNumberTypes, std::optional(numbers.dtype()));
    if (type == std::end(kNumberTypes)) {
      fail(kOp, "Metadata cannot be ", numbers.dtype(), ", as ", quote(key_), " is.");
    }
    if (numbers.ndim() > 1) {
      fail<std::runtime_error>(kOp, "Metadata has one axis at most, but ", quote(key_),
                               " has the shape ", numbers.shape(), ".");
    }
    put_type(type - std::begin(kNumberTypes),
             numbers.ndim() == 1 ? std::optional<uint64_t>(numbers.size()) : std::nullopt, depth);
    const Tensor elements = row_major_elements(numbers);
    bytes_.append(elements.as<char>(), elements.nbytes());
  }

  void put_value(const GgufValue& item, int depth) {
    ++values_;
    if (const auto* numbers = std::get_if<array>(&item.value)) {
      put_numbers(*numbers, depth);
    } else if (const auto* text = std::get_if<std::string>(&item.value)) {
      put_type(kStringType, std::nullopt, depth);
      put_string(*text);
    } else if (const auto* strings = std::get_if<std::vector<std::string>>(&item.value)) {
      put_type(kStringType, strings->size(), depth);
      for (const std::string& each : *strings) put_string(each);
    } else {
      const auto& lists = std::get<std::vector<GgufValue>>(item.value);
      put_type(kListType, lists.size(), depth);
      for (const GgufValue& list : lists) put_value(list, depth + 1);
    }
  }

  std::string bytes_;
  std::string_view key_;
  int64_t values_ = 0;
};

}  // namespace

GgufHeader read_gguf_header(const Source& source) { return HeaderReader(source).read(); }

std::optional<int64_t> whole_number(const GgufMetadata& metadata, const std::string& key) {
  const auto entry = metadata.find(key);
  const auto* number = entry == metadata.end() ? nullptr : std::get_if<array>(&entry->second.value);
  if (number == nullptr || number->ndim() != 0 || !is_integer(number->dtype())) return std::nullopt;
  const auto value = number->item<int64_t>();
  return value >= 0 ? std::optional(value) : std::nullopt;
}

EncodedHeader encode_gguf_header(const GgufMetadata& metadata,
                                 const std::vector<TensorInfo>& tensors) {
  return HeaderWriter().encode(metadata, tensors);
}

}  // namespace brazen::io
