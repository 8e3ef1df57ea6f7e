#pragma once

#include <cstdint>
#include <vector>

#include "brazen/transforms.h"
#include "core/graph/trace.h"
#include "ops/rules.h"

namespace brazen {

/// A function's graph as a flat list. Values are numbered, starting with the inputs.
struct Tape {
  struct Instruction {
    const Op* op;
    Params params;
    Stream stream;
    SmallVector<int32_t, 4> operands;
    int32_t first_result;
    std::vector<Spec> results;
    bool varies;  ///< It depends on an input.

    /// The results that the op's rule gives, from the spec of each of the tape's values.
    Specs infer(std::span<const Spec> values) const;
  };
  /// A value that does not depend on the inputs.
  struct Constant {
    int32_t number;
    array value;
  };

  int32_t input_count = 0;
  int32_t value_count = 0;
  std::vector<Constant> constants;
  std::vector<Instruction> code;
  std::vector<int32_t> outputs;

  /// A slot for each value, with the inputs and constants filled in.
  std::vector<OptionalArray> initial_values(const Arrays& inputs) const;

  /// Builds the graph again on other inputs. Each op's rule checks them and gives its shapes.
  Arrays replay(const Arrays& inputs) const;

  /// The tape that `replay` would follow for such inputs, found without making nodes. Like it, this
  /// throws std::invalid_argument if an op cannot take their lengths.
  Tape with_shapes(std::span<const Spec> inputs) const;

  /// Whether an op that depends on the inputs holds for their recorded lengths alone.
  bool fixes_lengths() const;
};

/// A tape, with the array that each of its values was when the function ran.
struct Recording {
  Tape tape;
  std::vector<OptionalArray> values;
};

/// What becomes of values that the function made without using its inputs.
enum class Invariants : uint8_t {
  constant,  ///< They are constants.
  recorded,  ///< Large ones are computed afresh by each replay, so that the tape holds no memory.
};

/// Reads the graph between `inputs`, which `trace` made, and `outputs`.
Recording record(const Trace& trace, const Arrays& inputs, const Arrays& outputs,
                 Invariants invariants = Invariants::constant);

/// Makes the nodes of one instruction from `operands`, and stores them in `values`.
void apply(const Tape::Instruction& instruction, Inputs operands,
           std::vector<OptionalArray>& values);

/// An op's name for people: for an elementwise op, its scalar function's.
std::string_view label_of(const Op& op, const Params& params);

/// The arrays with those numbers.
template <class List, class Numbers>
List pick(const std::vector<OptionalArray>& values, const Numbers& numbers) {
  List picked;
  picked.reserve(numbers.size());
  for (const int32_t number : numbers) picked.push_back(*values[number]);
  return picked;
}

/// One instruction of a recording, for its rules. It sends new ops to the instruction's stream.
class RecordedCall {
 public:
  RecordedCall(const Recording& recording, const Tape::Instruction& instruction);

  const Call& call() const { return call_; }
  const Rules& rules() const { return *call_.op.rules; }
  /// The op's composite, as a function of the inputs that `chosen` marks.
  Function composite_of(const InputMask& chosen) const;
  Arrays inputs_in(const InputMask& chosen) const;

 private:
  StreamScope scope_;
  Inputs inputs_;
  Inputs outputs_;
  Call call_;
};

}  // namespace brazen
