#include "transforms/function_file.h"

#include <algorithm>
#include <unordered_map>

#include "brazen/elementwise.h"
#include "io/sink.h"
#include "io/source.h"
#include "io/text.h"

namespace brazen {
namespace {

constexpr std::string_view kMagic = "BRAZENFN";
constexpr int64_t kVersion = 1;

struct Header {
  char magic[8];
  int64_t version;
  int64_t description_bytes;
  uint64_t description_checksum;
};

/// FNV-1a, 64 bits.
uint64_t checksum(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

/// Makes the description: 64-bit numbers, and strings and lists that start with their length.
class Encoder {
 public:
  explicit Encoder(const FunctionFile& file) {
    for (const FunctionFile::Graph& graph : file.graphs) {
      for (const Tape::Constant& constant : graph.tape.constants) {
        if (places_.try_emplace(constant.value.node(), std::ssize(constants)).second)
          constants.push_back(constant.value);
      }
    }
    put(file.metadata);
    put_list(constants);
    put_list(file.graphs);
  }

  std::string bytes;
  Arrays constants;

 private:
  template <class List>
  void put_list(const List& list) {
    put(std::ssize(list));
    for (const auto& item : list) put(item);
  }

  void put(int64_t number) { bytes.append(reinterpret_cast<const char*>(&number), sizeof(number)); }
  void put(std::string_view text) {
    put(std::ssize(text));
    bytes += text;
  }
  void put(const Spec& spec) {
    put(static_cast<int64_t>(spec.dtype));
    put_list(spec.shape);
  }
  void put(const array& constant) { put(Spec{constant.shape(), constant.dtype()}); }
  void put(const Tape::Constant& constant) {
    put(constant.number);
    put(places_.at(constant.value.node()));
  }
  void put(const Tape::Instruction& instruction) {
    put(instruction.op->name);
    put_list(instruction.params.words);
    put_list(instruction.operands);
    put(instruction.first_result);
    put_list(instruction.results);
    put(instruction.is_tuple);
  }
  void put(const FunctionFile::Graph& graph) {
    put_list(graph.keywords);
    put_list(graph.inputs);
    put(graph.wanted_shapeless);
    put(graph.serves_any_shape);
    put(graph.tape.value_count);
    put_list(graph.tape.constants);
    put_list(graph.tape.code);
    put_list(graph.tape.outputs);
  }

  std::unordered_map<const Node*, int64_t> places_;
};

/// Reads what Encoder wrote, checking that each value is defined once and before it is used.
class Decoder {
 public:
  Decoder(const io::Source& source, std::string_view description)
      : source_(source), rest_(description) {}

  FunctionFile read_file(int64_t data_offset) {
    FunctionFile file;
    file.metadata = text();
    for (const Spec& spec : list<std::vector<Spec>>(&Decoder::spec)) {
      const int64_t bytes = product(spec.shape) * size_of(spec.dtype);
      source_.require(data_offset, bytes, "a constant");
      // Booleans are read as bytes, since only 0 and 1 are valid ones.
      const array constant =
          array::uninitialized(spec.shape, spec.dtype == bool_ ? uint8 : spec.dtype);
      source_.read(data_offset, bytes, constant.data());
      data_offset += bytes;
      constants_.push_back(astype(constant, spec.dtype));
    }
    file.graphs = list<std::vector<FunctionFile::Graph>>(&Decoder::graph);
    return file;
  }

 private:
  void expect(bool holds) const {
    if (!holds) source_.reject("Its description of the functions is inconsistent.");
  }

  std::string_view take(int64_t count) {
    expect(count >= 0 && count <= std::ssize(rest_));
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  int64_t number() {
    int64_t value = 0;
    std::memcpy(&value, take(sizeof(value)).data(), sizeof(value));
    return value;
  }
  int64_t number_below(int64_t limit) {
    const int64_t value = number();
    expect(value >= 0 && value < limit);
    return value;
  }
  std::string text() { return std::string(take(number())); }

  template <class List, class Item>
  List list(Item (Decoder::*item)()) {
    List items;
    for (int64_t count = number_below(std::ssize(rest_)); count > 0; --count)
      items.push_back((this->*item)());
    return items;
  }

  Spec spec() {
    const auto dtype = static_cast<Dtype>(number_below(kDtypeCount));
    Spec result{list<Shape>(&Decoder::number), dtype};
    checked_size("import_function", result.shape);
    return result;
  }

  enum class Kind : uint8_t { undefined, fixed, varying };

  int32_t define(int64_t value, Kind kind) {
    expect(value < std::ssize(kinds_) && std::exchange(kinds_[value], kind) == Kind::undefined);
    return static_cast<int32_t>(value);
  }
  int32_t defined_value() {
    const int64_t value = number_below(std::ssize(kinds_));
    expect(kinds_[value] != Kind::undefined);
    return static_cast<int32_t>(value);
  }

  Tape::Constant constant() {
    const int32_t value = define(number_below(std::ssize(kinds_)), Kind::fixed);
    return {value, constants_[number_below(std::ssize(constants_))]};
  }

  Tape::Instruction instruction() {
    const std::string name = text();
    Tape::Instruction result{.op = RegisterRules::find(name)};
    if (result.op == nullptr) {
      source_.reject("It uses the op ", io::quote(name), ", which this version of Brazen lacks.");
    }
    result.params = Params::list_of(list<Shape>(&Decoder::number));
    result.operands = list<decltype(result.operands)>(&Decoder::defined_value);
    result.varies = std::ranges::any_of(
        result.operands, [this](int32_t value) { return kinds_[value] == Kind::varying; });
    result.first_result = static_cast<int32_t>(number_below(std::ssize(kinds_)));
    result.results = list<std::vector<Spec>>(&Decoder::spec);
    result.is_tuple = number() != 0;
    expect(result.is_tuple ? !result.results.empty() : result.results.size() == 1);
    for (int64_t i = 0; i < std::ssize(result.results); ++i) {
      define(result.first_result + i, result.varies ? Kind::varying : Kind::fixed);
    }
    return result;
  }

  FunctionFile::Graph graph() {
    FunctionFile::Graph result{list<std::vector<std::string>>(&Decoder::text),
                               list<std::vector<Spec>>(&Decoder::spec),
                               number() != 0,
                               number() != 0,
                               {}};
    Tape& tape = result.tape;
    tape.input_count = static_cast<int32_t>(result.inputs.size());
    // Each value but the inputs takes up some of the description.
    tape.value_count = static_cast<int32_t>(
        number_below(std::min<int64_t>(tape.input_count + std::ssize(rest_), INT32_MAX)));
    kinds_.assign(tape.value_count, Kind::undefined);
    for (int32_t input = 0; input < tape.input_count; ++input) define(input, Kind::varying);
    tape.constants = list<std::vector<Tape::Constant>>(&Decoder::constant);
    tape.code = list<std::vector<Tape::Instruction>>(&Decoder::instruction);
    tape.outputs = list<std::vector<int32_t>>(&Decoder::defined_value);
    expect(result.keywords.size() <= result.inputs.size() &&
           (!result.serves_any_shape || tape.has_shape_rules()));
    return result;
  }

  const io::Source& source_;
  std::string_view rest_;
  Arrays constants_;
  std::vector<Kind> kinds_;  // Of the values of the graph being read.
};

}  // namespace

void write_function_file(const std::string& path, const FunctionFile& file) {
  const Encoder description(file);
  Header header{{}, kVersion, std::ssize(description.bytes), checksum(description.bytes)};
  kMagic.copy(header.magic, sizeof(header.magic));
  io::Sink sink("export_function", path);
  sink.write_value(header);
  sink.write(description.bytes);
  for (const array& constant : description.constants) sink.write_elements(constant);
  sink.commit();
}

FunctionFile read_function_file(const InputFile& file) {
  const io::Source source("import_function", file);
  source.require_magic(kMagic, "Brazen function");
  const auto header = io::Cursor(source, "the header").read<Header>();
  if (header.version != kVersion) {
    source.reject("Its format has version ", header.version, ", and this Brazen reads version ",
                  kVersion, ".");
  }
  const std::string description =
      source.read_string(sizeof(Header), header.description_bytes, "the description");
  if (checksum(description) != header.description_checksum)
    source.reject("It is damaged: its checksum is wrong.");
  return Decoder(source, description)
      .read_file(static_cast<int64_t>(sizeof(Header)) + header.description_bytes);
}

}  // namespace brazen
