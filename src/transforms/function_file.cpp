#include "transforms/function_file.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "brazen/elementwise.h"
#include "core/ops/recurrent.h"
#include "core/ops/shape.h"
#include "io/sink.h"
#include "io/source.h"
#include "io/text.h"

namespace brazen {
namespace {

constexpr std::string_view kMagic = "BRAZENFN";
constexpr int64_t kVersion = 2;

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

/// Takes a word at a time, since constants may be gigabytes. Each step can be undone, so damage to
/// any one word always shows.
class DataChecksum {
 public:
  void add(const void* data, int64_t bytes) {
    const auto* next = static_cast<const std::byte*>(data);
    for (; bytes >= 8; bytes -= 8, next += 8) add_word(next, 8);
    if (bytes > 0) add_word(next, bytes);
  }

  uint64_t value = 0;

 private:
  void add_word(const std::byte* data, int64_t bytes) {
    uint64_t word = 0;
    std::memcpy(&word, data, bytes);
    value = std::rotl((value + word + 1) * 0x9e3779b97f4a7c15, 31);
  }
};

/// A file cannot hold this, since it could make booleans other than 0 and 1.
bool views_as_booleans(const Tape::Instruction& instruction) {
  return instruction.op == &op::kView && instruction.results[0].dtype == bool_;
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
    if (views_as_booleans(instruction)) {
      fail("export_function", "A view as bool cannot be exported. Use view(uint8) != 0.");
    }
    put(instruction.op->name);
    put_list(instruction.params.words);
    put_list(instruction.operands);
    put(instruction.first_result);
    put_list(instruction.results);
    put(instruction.results.size() > 1);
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

std::string text_of(std::span<const Spec> specs) {
  constexpr size_t kShown = 8;
  std::string text;
  for (size_t i = 0; i < std::min(specs.size(), kShown); ++i) {
    text += cat(i > 0 ? ", " : "", specs[i].dtype, " ", specs[i].shape);
  }
  return cat("[", text, specs.size() > kShown ? ", ...]" : "]");
}

/// Reads what Encoder wrote, checking that each value is defined once and before it is used, and
/// that each instruction has the results that its op's rule gives.
class Decoder {
 public:
  Decoder(const io::Source& source, std::string_view description)
      : source_(source), rest_(description) {}

  FunctionFile read_file(int64_t data_offset) {
    FunctionFile file;
    file.metadata = text();
    read_constants(data_offset);
    file.graphs = list<std::vector<FunctionFile::Graph>>(&Decoder::graph);
    expect(rest_.empty());
    return file;
  }

 private:
  void read_constants(int64_t offset) {
    DataChecksum checksum;
    for (const Spec& spec : list<std::vector<Spec>>(&Decoder::spec)) {
      const int64_t bytes = product(spec.shape) * size_of(spec.dtype);
      source_.require(offset, bytes, "a constant");
      // Booleans are read as bytes, since only 0 and 1 are valid ones.
      const array constant =
          array::uninitialized(spec.shape, spec.dtype == bool_ ? uint8 : spec.dtype);
      source_.read(offset, bytes, constant.data());
      checksum.add(constant.data(), bytes);
      offset += bytes;
      constants_.push_back(astype(constant, spec.dtype));
    }
    io::Cursor end(source_, "the constants' checksum", offset);
    if (end.read<uint64_t>() != checksum.value) {
      source_.reject("It is damaged: the checksum of its constants is wrong.");
    }
    if (end.position() != source_.size()) {
      source_.reject("It is damaged: it should have ", end.position(), " bytes, but has ",
                     source_.size(), ".");
    }
  }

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
    try {
      checked_size("shape", result.shape);
    } catch (const std::exception& error) {
      source_.reject("It describes an array that cannot exist: ", error.what());
    }
    return result;
  }

  enum class State : uint8_t { undefined, fixed, varies };

  int32_t define(int64_t number, const Spec& spec, bool varies) {
    expect(number < std::ssize(states_) && states_[number] == State::undefined);
    states_[number] = varies ? State::varies : State::fixed;
    values_[number] = spec;
    return static_cast<int32_t>(number);
  }
  int32_t defined_value() {
    const int64_t number = number_below(std::ssize(values_));
    expect(states_[number] != State::undefined);
    return static_cast<int32_t>(number);
  }

  Tape::Constant constant() {
    const int64_t number = number_below(std::ssize(values_));
    const array& value = constants_[number_below(std::ssize(constants_))];
    return {define(number, {value.shape(), value.dtype()}, false), value};
  }

  /// Why an instruction is not one that a builder makes, or nothing if it is.
  std::string fault_of(const Tape::Instruction& instruction) const {
    if (views_as_booleans(instruction)) return "A file cannot view bytes as booleans.";
    try {
      const Specs results = instruction.infer(values_);
      const bool agree = std::ranges::equal(
          results, instruction.results,
          [](const Spec& a, const Spec& b) { return a.shape == b.shape && a.dtype == b.dtype; });
      return agree ? "" : cat("It gives ", text_of(results), ".");
    } catch (const std::logic_error& error) {
      return error.what();
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  }

  void check(const Tape::Instruction& instruction) const {
    const std::string fault = fault_of(instruction);
    if (fault.empty()) return;
    Specs inputs;
    for (const int32_t operand : instruction.operands) inputs.push_back(values_[operand]);
    source_.reject("Its graph is not valid: ", instruction.op->name, " with the parameters ",
                   dims(instruction.params.words, 0), " cannot make ", text_of(instruction.results),
                   " from ", text_of(inputs), ". ", fault);
  }

  Tape::Instruction instruction() {
    const std::string name = text();
    // Files may hold this op, whose inputs are those of the recurrence that replaced it.
    const bool is_gated_delta = name == "GatedDelta";
    Tape::Instruction result{.op = is_gated_delta ? &op::kRecurrence : RegisterRules::find(name)};
    if (result.op == nullptr) {
      source_.reject("It uses the op ", io::quote(name), ", which this version of Brazen lacks.");
    }
    if (result.op->rules->has_payload)
      source_.reject("It uses the op ", name, ", which no file can hold.");
    result.params = Params::list_of(list<Shape>(&Decoder::number));
    if (is_gated_delta) {
      result.params = Params::of(op::RecurrenceParams{
          .rule = op::RecurrenceRule::delta, .beta = op::BetaForm::given, .has_mask = 1});
    }
    result.operands = list<decltype(result.operands)>(&Decoder::defined_value);
    result.varies = std::ranges::any_of(
        result.operands, [this](int32_t value) { return states_[value] == State::varies; });
    result.first_result = static_cast<int32_t>(number_below(std::ssize(values_)));
    result.results = list<std::vector<Spec>>(&Decoder::spec);
    const bool is_tuple = number() != 0;
    expect(is_tuple ? result.results.size() > 1 : result.results.size() == 1);
    check(result);
    for (int64_t i = 0; i < std::ssize(result.results); ++i) {
      define(result.first_result + i, result.results[i], result.varies);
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
    values_.assign(tape.value_count, {});
    states_.assign(tape.value_count, State::undefined);
    for (int32_t input = 0; input < tape.input_count; ++input)
      define(input, result.inputs[input], true);
    tape.constants = list<std::vector<Tape::Constant>>(&Decoder::constant);
    tape.code = list<std::vector<Tape::Instruction>>(&Decoder::instruction);
    tape.outputs = list<std::vector<int32_t>>(&Decoder::defined_value);
    expect(result.keywords.size() <= result.inputs.size() &&
           !(result.serves_any_shape && tape.fixes_lengths()));
    return result;
  }

  const io::Source& source_;
  std::string_view rest_;
  Arrays constants_;
  // For each value of the graph being read.
  std::vector<Spec> values_;
  std::vector<State> states_;
};

}  // namespace

void write_function_file(const std::string& path, const FunctionFile& file) {
  const Encoder description(file);
  Header header{{}, kVersion, std::ssize(description.bytes), checksum(description.bytes)};
  kMagic.copy(header.magic, sizeof(header.magic));
  io::Sink sink("export_function", path);
  sink.write_value(header);
  sink.write(description.bytes);
  DataChecksum data_checksum;
  for (const array& constant : description.constants) {
    const Tensor elements = io::row_major_elements(constant);
    data_checksum.add(elements.data, elements.nbytes());
    sink.write(elements.data, elements.nbytes());
  }
  sink.write_value(data_checksum.value);
  sink.commit();
}

FunctionFile read_function_file(const InputFile& file) {
  const io::Source source("import_function", file);
  source.require_magic(kMagic, "Brazen function");
  const auto header = io::Cursor(source, "the header").read<Header>();
  if (header.version != kVersion) {
    source.reject("Its format has version ", header.version,
                  ", and this Brazen reads only version ", kVersion, ".");
  }
  const std::string description =
      source.read_string(sizeof(Header), header.description_bytes, "the description");
  if (checksum(description) != header.description_checksum)
    source.reject("It is damaged: its checksum is wrong.");
  return Decoder(source, description)
      .read_file(static_cast<int64_t>(sizeof(Header)) + header.description_bytes);
}

}  // namespace brazen
