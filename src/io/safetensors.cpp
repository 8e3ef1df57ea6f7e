// A safetensors file is the length of a header in 8 bytes, that header in JSON, and the data.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "brazen/io.h"
#include "io/load.h"
#include "io/sink.h"

namespace brazen {
namespace {

using io::quote;
using Json = nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";
// What a header can start with, if it is JSON or is damaged in a way that has its own message.
constexpr std::string_view kHeaderStarts("{[ \t\r\n\0", 7);
constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
// The format needs three levels. The rest is room for fields that other writers add.
constexpr size_t kMaxDepth = 16;

struct StoredType {
  std::string_view name;
  Dtype dtype;
  int packed_bits = 0;  ///< Of an element, if that is less than a byte.
};
// A dtype is saved under its first row. The small floats load as their bytes.
constexpr StoredType kTypes[] = {
    {"BOOL", bool_},       {"U8", uint8},          {"U16", uint16},        {"U32", uint32},
    {"U64", uint64},       {"I8", int8},           {"I16", int16},         {"I32", int32},
    {"I64", int64},        {"F16", float16},       {"F32", float32},       {"F64", float64},
    {"BF16", bfloat16},    {"C64", complex64},     {"F8_E4M3", uint8},     {"F8_E8M0", uint8},
    {"F8_E5M2", uint8},    {"F8_E4M3FNUZ", uint8}, {"F8_E5M2FNUZ", uint8}, {"F6_E2M3", uint8, 6},
    {"F6_E3M2", uint8, 6}, {"F4", uint8, 4},
};

/// What the header says of one tensor, as yet unchecked.
struct Entry {
  std::string name;
  std::optional<std::string> type;
  std::optional<SmallVector<uint64_t>> shape, offsets;
};

/// Takes the header from nlohmann's event parser. Unlike a parsed tree, this sees duplicate keys,
/// and holds nothing but what a valid header has.
class HeaderParser {
 public:
  explicit HeaderParser(const io::Source& source) : source_(source) {}

  std::vector<Entry> entries;
  NamedStrings metadata;

  bool null() { return (levels_.size() == 1 && in_metadata()) || other_value(); }
  bool boolean(bool /*value*/) { return other_value(); }
  bool number_integer(int64_t /*value*/) { return other_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return other_value(); }
  bool binary(Json::binary_t& /*value*/) { return other_value(); }

  bool number_unsigned(uint64_t value) {
    if (levels_.size() != 3 || list() == nullptr) return other_value();
    SmallVector<uint64_t>& numbers = list()->value();
    if (numbers.size() == kMaxDims) {
      source_.reject(place(), " has more than ", kMaxDims, " numbers.");
    }
    numbers.push_back(value);
    return true;
  }

  bool string(std::string& value) {
    if (levels_.size() == 2 && in_metadata()) {
      metadata[levels_[1].key] = std::move(value);
    } else if (levels_.size() == 2 && levels_[1].key == "dtype") {
      entries.back().type = std::move(value);
    } else {
      other_value();
    }
    return true;
  }

  bool start_object(size_t /*count*/) {
    if (levels_.size() > 1) {
      other_value();
    } else if (levels_.size() == 1 && !in_metadata()) {
      if (entries.size() == io::kMaxArrays) {
        source_.reject("It has more than the limit of ", io::kMaxArrays, " tensors.");
      }
      entries.push_back({.name = levels_[0].key});
    }
    return descend();
  }

  bool start_array(size_t /*count*/) {
    if (levels_.size() == 2 && list() != nullptr) {
      list()->emplace();
    } else {
      other_value();
    }
    return descend();
  }

  bool end_object() { return end_array(); }
  bool end_array() {
    levels_.pop_back();
    return true;
  }

  bool key(std::string& text) {
    if (!levels_.back().seen.insert(text).second) {
      source_.reject("Its header has the key ", quote(text), " twice.");
    }
    levels_.back().key = std::move(text);
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*why*/) {
    source_.reject("Its header is not valid JSON, at byte ", position + kLengthBytes - 1, ".");
  }

 private:
  /// An object or a list that is open.
  struct Level {
    std::string key;
    std::set<std::string> seen;
  };

  bool in_metadata() const { return levels_[0].key == kMetadataKey; }

  /// The current field of the current tensor, if it is one of the two lists.
  std::optional<SmallVector<uint64_t>>* list() {
    if (in_metadata()) return nullptr;
    if (levels_[1].key == "shape") return &entries.back().shape;
    return levels_[1].key == "data_offsets" ? &entries.back().offsets : nullptr;
  }

  std::string place() const {
    if (levels_.empty()) return "The header";
    const std::string entry = quote(levels_[0].key);
    return levels_.size() == 1 ? "The entry " + entry
                               : cat("The field ", quote(levels_[1].key), " of ", entry);
  }

  /// A value that the format has no use for is an error, unless it is in an unknown field.
  bool other_value() {
    if (levels_.size() < 2) source_.reject(place(), " is not a JSON object.");
    if (in_metadata() || levels_[1].key == "dtype") source_.reject(place(), " is not a string.");
    if (list() != nullptr) source_.reject(place(), " is not a list of whole numbers from 0 up.");
    return true;
  }

  bool descend() {
    if (levels_.size() == kMaxDepth) {
      source_.reject("Its header is nested more than ", kMaxDepth, " deep.");
    }
    levels_.emplace_back();
    return true;
  }

  const io::Source& source_;
  std::vector<Level> levels_;
};

std::string read_header(const io::Source& source) {
  // A length that is within the limit has its upper half zero, and text never has.
  const std::string start = source.read_string(0, std::min(source.size(), kLengthBytes + 1), "it");
  const bool opens =
      start.size() <= kLengthBytes || kHeaderStarts.find(start.back()) != std::string::npos;
  if (start.empty() || !opens || start.find_first_not_of('\0', 4) < kLengthBytes) {
    source.reject(source.describe_mismatch("safetensors"));
  }
  source.require(0, kLengthBytes, "the header's length");
  uint64_t bytes = 0;
  start.copy(reinterpret_cast<char*>(&bytes), kLengthBytes);
  if (bytes > kMaxHeaderBytes) {
    source.reject("Its header claims ", bytes, " bytes, and the limit is ", kMaxHeaderBytes, ".");
  }
  std::string header = source.read_string(kLengthBytes, bytes, "the header");
  // The parser would stop at a zero byte, and skip the tensors after it.
  if (header.empty() || header.find('\0') < header.find_last_not_of('\0')) {
    source.reject("Its header is zeros, in whole or in part, as after an unfinished download.");
  }
  return header;
}

struct Stored {
  io::Extent extent;
  Spec spec;
};

/// The shape of the bytes of packed elements. It is flat unless each row is a whole number of them.
Shape packed_shape(const io::Source& source, const std::string& tensor, Shape shape, int bits) {
  const auto is_whole = [&](int64_t count) { return count % 8 * bits % 8 == 0; };
  if (!is_whole(product(shape))) {
    source.reject("The ", tensor, " of shape ", shape, " has ", bits,
                  " bits in each element, which make no whole number of bytes.");
  }
  if (!is_whole(shape.back())) shape = {product(shape)};
  shape.back() = shape.back() / 8 * bits + shape.back() % 8 * bits / 8;
  return shape;
}

Stored locate(const io::Source& source, const Entry& entry, int64_t data_start) {
  const std::string tensor = "tensor " + quote(entry.name);
  if (!entry.type || !entry.shape || !entry.offsets || entry.offsets->size() != 2) {
    source.reject("The ", tensor, " needs a dtype, a shape and two data_offsets.");
  }
  const auto* type = std::ranges::find(kTypes, *entry.type, &StoredType::name);
  if (type == std::end(kTypes)) {
    source.reject("The ", tensor, " has the dtype ", quote(*entry.type), ", which is unsupported.");
  }
  const Shape shape = io::checked_shape(source, entry.name, *entry.shape);
  const Shape loaded =
      type->packed_bits == 0 ? shape : packed_shape(source, tensor, shape, type->packed_bits);
  const int64_t bytes = product(loaded) * size_of(type->dtype);
  const uint64_t begin = entry.offsets->front();
  const uint64_t end = entry.offsets->back();
  if (end < begin || end - begin != static_cast<uint64_t>(bytes) || end > INT64_MAX) {
    source.reject("The ", tensor, " of shape ", shape, " and dtype ", type->name, " takes ", bytes,
                  " bytes, but its data_offsets are ", begin, " and ", end, ".");
  }
  source.require(data_start + begin, bytes, "the " + tensor);
  return {{data_start + static_cast<int64_t>(begin), bytes, entry.name}, {loaded, type->dtype}};
}

std::string json_string(const std::string& text) {
  if (!io::is_utf8(text)) fail("save_safetensors", "The text ", quote(text), " is not UTF-8.");
  return Json(text).dump();
}

void append_item(std::string& items, std::string_view item) {
  if (!items.empty()) items += ',';
  items += item;
}

}  // namespace

SafetensorsFile load_safetensors(const InputFile& file) {
  const auto source = std::make_shared<const io::Source>("load_safetensors", file);
  const std::string header = read_header(*source);
  HeaderParser parser(*source);
  Json::sax_parse(header, &parser);

  std::vector<Stored> tensors;
  std::vector<io::Extent> extents;
  for (const Entry& entry : parser.entries) {
    tensors.push_back(locate(*source, entry, kLengthBytes + std::ssize(header)));
    extents.push_back(tensors.back().extent);
  }
  io::require_disjoint(*source, std::move(extents));

  // In the file's order, since a Reader that decompresses is slow to go back.
  std::ranges::sort(tensors, {}, [](const Stored& tensor) { return tensor.extent.offset; });
  SafetensorsFile result{.metadata = std::move(parser.metadata)};
  for (const auto& [extent, spec] : tensors) {
    result.arrays.emplace(extent.name, io::load_plain(source, extent.offset, spec));
  }
  return result;
}

void save_safetensors(const OutputFile& file, const NamedArrays& arrays,
                      const NamedStrings& metadata) {
  constexpr std::string_view kOp = "save_safetensors";
  if (arrays.contains(std::string(kMetadataKey))) {
    fail(kOp, "The format keeps the name ", quote(kMetadataKey), " for itself.");
  }
  // The widest first, so that every tensor is aligned for a reader that maps the file.
  std::vector<const NamedArrays::value_type*> order;
  for (const auto& named : arrays) order.push_back(&named);
  std::ranges::stable_sort(order, {}, [](const auto* named) { return -named->second.itemsize(); });

  std::string items;
  for (const auto& [key, value] : metadata) {
    append_item(items, json_string(key) + ":" + json_string(value));
  }
  if (!items.empty()) items = cat("\"", kMetadataKey, "\":{", items, "}");
  int64_t offset = 0;
  for (const auto* named : order) {
    const array& tensor = named->second;
    std::string lengths;
    for (const int64_t length : tensor.shape()) append_item(lengths, cat(length));
    const auto* type = std::ranges::find(kTypes, tensor.dtype(), &StoredType::dtype);
    append_item(items,
                cat(json_string(named->first), R"(:{"dtype":")", type->name, R"(","shape":[)",
                    lengths, R"(],"data_offsets":[)", offset, ",", offset + tensor.nbytes(), "]}"));
    offset += tensor.nbytes();
  }
  std::string header = "{" + items + "}";
  header.resize(round_up(std::ssize(header), kLengthBytes), ' ');
  if (std::ssize(header) > kMaxHeaderBytes || std::ssize(arrays) > io::kMaxArrays) {
    fail(kOp, "A file may have ", io::kMaxArrays, " tensors and a header of ", kMaxHeaderBytes,
         " bytes, and this one would have ", arrays.size(), " and ", header.size(), ".");
  }

  io::Sink sink(kOp, file, ".safetensors");
  sink.write_value<uint64_t>(header.size());
  sink.write(header);
  for (const auto* named : order) sink.write_elements(named->second);
  sink.commit();
}

}  // namespace brazen
