#include <algorithm>

#include "core/runtime/backend.h"
#include "core/scalar/function.h"

namespace brazen {
namespace {

/// `dtypes` has those of the values so far.
void check_instruction(const Program::Instruction& instruction, const Dtype* dtypes) {
  if (instruction.function < 0 || instruction.function >= scalar::kFunctionCount) {
    fail("elementwise", "There is no scalar function number ", instruction.function, ".");
  }
  const auto function = static_cast<scalar::Function>(instruction.function);
  const scalar::Signature& signature = scalar::signature_of(function);
  bool fits = instruction.arity == signature.arity;
  if (fits && function != scalar::Function::astype) {
    const Dtype dtype = dtypes[instruction.operands[instruction.arity - 1]];
    fits = signature.rule.takes.has(dtype) && signature.rule.result_for(dtype) == instruction.dtype;
    for (int i = 0; i < instruction.arity; ++i) {
      const bool is_condition = function == scalar::Function::where && i == 0;
      fits = fits && dtypes[instruction.operands[i]] == (is_condition ? bool_ : dtype);
    }
  }
  if (!fits) fail(signature.name, "The operands do not fit the function.");
}

}  // namespace

void Program::check(std::span<const Dtype> inputs, Dtype result) const {
  if (inputs.size() > kMaxInputs || code.size() > kMaxInstructions || code.empty() ||
      code.back().dtype != result) {
    fail("elementwise", "The program does not fit the kernel.");
  }
  Dtype dtypes[kMaxInputs + kMaxInstructions];
  Dtype* next = std::ranges::copy(inputs, dtypes).out;
  for (const Instruction& instruction : code) {
    check_instruction(instruction, dtypes);
    *next++ = instruction.dtype;
  }
}

}  // namespace brazen
