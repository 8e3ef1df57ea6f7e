// Turns a kernel's statements into instructions. Calls are inlined, so a warp needs no stack and
// the order of instructions is the order in which diverged lanes should run.

#include <deque>

#include "machine/device.h"
#include "ptx/opcode.h"
#include "ptx/symbols.h"

namespace simulator {
namespace {

constexpr int kMaxCallDepth = 16;
// The label at the end of an inlined function. No PTX name has a space.
constexpr std::string_view kReturn = "return label";

class Reader {
 public:
  Reader(Module& module, Kernel& kernel)
      : module_(module), kernel_(kernel), symbols_(module, kernel) {}

  void read_entry(Cursor cursor) {
    kernel_.name = cursor.next();
    Scope& scope = scopes_.emplace_back();
    for (const Declaration& parameter : read_parameters(cursor)) {
      scope.names[parameter.name] = symbols_.place(Space::param, parameter);
    }
    while (cursor.peek() != "{") {
      const std::string_view word = cursor.next();
      if (word != ".maxntid" && word != ".reqntid") continue;
      kernel_.max_threads = cursor.number();
      while (cursor.take(",")) kernel_.max_threads *= cursor.number();
    }
    read_block(scope, cursor);
    kernel_.code.push_back({.opcode = "exit"});
    symbols_.finish();
    for (const LabelUse& use : label_uses_) resolve(use);
    for (Instruction& instruction : kernel_.code) instruction.action = decode(instruction);
  }

 private:
  struct LabelUse {
    const Scope* scope;
    std::string_view name;
    size_t instruction;
    size_t operand;
  };

  static std::vector<Declaration> read_parameters(Cursor& cursor) {
    std::vector<Declaration> parameters;
    if (!cursor.take("(")) return parameters;
    while (!cursor.take(")")) {
      cursor.expect(".param");
      parameters.push_back(read_declaration(cursor));
      cursor.take(",");
    }
    return parameters;
  }

  void resolve(const LabelUse& use) {
    for (const Scope* scope = use.scope; scope; scope = scope->outer) {
      if (const auto found = scope->labels.find(use.name); found != scope->labels.end()) {
        kernel_.code[use.instruction].operands[use.operand].offset = found->second;
        return;
      }
    }
    fault("the name '%s' is unknown", std::string(use.name).c_str());
  }

  void read_block(const Scope& outer, Cursor& cursor) {
    Scope& scope = scopes_.emplace_back(Scope{.outer = &outer});
    cursor.expect("{");
    while (!cursor.take("}")) {
      if (cursor.peek() == "{") {
        read_block(scope, cursor);
      } else if (cursor.peek().starts_with('.')) {
        read_directive(scope, cursor);
      } else if (cursor.at[1] == ":") {
        scope.labels[cursor.next()] = kernel_.code.size();
        cursor.next();
      } else if (!cursor.take(";")) {
        read_instruction(scope, cursor);
      }
    }
  }

  void read_directive(Scope& scope, Cursor& cursor) {
    const std::string_view word = cursor.next();
    if (word == ".reg") {
      symbols_.declare_registers(scope, cursor);
    } else if (word == ".local" || word == ".param" || word == ".shared") {
      // The arguments of calls live in local memory.
      const Declaration variable = read_declaration(cursor);
      scope.names[variable.name] =
          symbols_.place(word == ".shared" ? Space::shared : Space::local, variable);
    } else if (word == ".global" || word == ".const") {
      module_.read_global(cursor);
    } else if (word == ".loc") {
      cursor.skip_line();
    } else if (word == ".branchtargets" || word == ".pragma") {
      if (word == ".branchtargets") branch_tables_[cursor.at[-3]] = cursor;
      cursor.skip_past(";");
    } else {
      cursor.complain("unsupported directive " + std::string(word));
    }
  }

  Operand named(const Scope& scope, std::string_view name) {
    Operand result;
    if (!symbols_.find(scope, name, result)) {
      fault("the name '%s' is unknown", std::string(name).c_str());
    }
    return result;
  }

  Operand read_scalar(const Scope& scope, Cursor& cursor, int float_bits) {
    if (!cursor.at_number()) return named(scope, cursor.next());
    const u64 value = cursor.number(float_bits);
    return {.reg = symbols_.constant(value).reg, .offset = value};
  }

  std::vector<int> read_vector(const Scope& scope, Cursor& cursor, int float_bits) {
    std::vector<int> items;
    cursor.expect("{");
    do items.push_back(read_scalar(scope, cursor, float_bits).reg);
    while (cursor.take(","));
    cursor.expect("}");
    return items;
  }

  Operand read_address(const Scope& scope, Cursor& cursor) {
    Operand result = read_scalar(scope, cursor, 64);
    result.offset = cursor.take("+") || cursor.peek() == "-" ? cursor.number() : 0;
    if (cursor.take(",")) result.items = read_vector(scope, cursor, 64);
    cursor.expect("]");
    return result;
  }

  Operand read_operand(const Scope& scope, Cursor& cursor, int float_bits) {
    if (cursor.take("[")) return read_address(scope, cursor);
    Operand result;
    if (cursor.peek() == "{") {
      result.items = read_vector(scope, cursor, float_bits);
      result.reg = result.items[0];
    } else {
      const bool negated = cursor.take("!");
      result = read_scalar(scope, cursor, float_bits);
      if (result.reg < 0 && cursor.take("+")) {
        result.reg = symbols_.constant(kernel_.constants[~result.reg][0] + cursor.number()).reg;
      }
      result.negated = negated;
      result.items = {result.reg};
    }
    if (cursor.take("|")) result.items.push_back(named(scope, cursor.next()).reg);
    return result;
  }

  // `instruction` must be the next to join the code.
  void add_target(const Scope& scope, Instruction& instruction, std::string_view label) {
    label_uses_.push_back({&scope, label, kernel_.code.size(), instruction.operands.size()});
    instruction.operands.emplace_back();
  }

  void read_instruction(const Scope& scope, Cursor& cursor) {
    Instruction instruction;
    if (cursor.take("@")) {
      instruction.guard_negated = cursor.take("!");
      instruction.guard = named(scope, cursor.next()).reg;
    }
    instruction.opcode = cursor.next();
    const std::string_view name = instruction.opcode.substr(0, instruction.opcode.find('.'));
    if (name == "call") return read_call(scope, cursor, instruction);
    if (name == "bra") {
      add_target(scope, instruction, cursor.next());
    } else if (name == "ret" && depth_ > 0) {
      add_target(scope, instruction, kReturn);
    } else if (name == "brx") {
      instruction.operands.push_back(read_operand(scope, cursor, 64));
      cursor.expect(",");
      Cursor table = branch_tables_[cursor.next()];
      if (!table.at) fault("a branch table is used before it is declared");
      do add_target(scope, instruction, table.next());
      while (table.take(","));
    } else if (cursor.peek() != ";") {
      const int float_bits = instruction.opcode.ends_with("f64") ? 64 : 32;
      do instruction.operands.push_back(read_operand(scope, cursor, float_bits));
      while (cursor.take(","));
    }
    cursor.expect(";");
    kernel_.code.push_back(std::move(instruction));
  }

  void read_arguments(const Scope& scope, Cursor& cursor, std::vector<Operand>& arguments) {
    if (!cursor.take("(")) return;
    while (!cursor.take(")")) {
      arguments.push_back(named(scope, cursor.next()));
      cursor.take(",");
    }
    cursor.take(",");
  }

  void read_call(const Scope& scope, Cursor& cursor, Instruction call) {
    read_arguments(scope, cursor, call.operands);
    const std::string_view name = cursor.next();
    cursor.take(",");
    read_arguments(scope, cursor, call.operands);
    cursor.skip_past(";");
    const auto callee = module_.functions.find(name);
    if (callee == module_.functions.end()) {
      // A function of the system, such as vprintf, has a decoder under its name.
      call.opcode = name;
      kernel_.code.push_back(std::move(call));
      return;
    }
    if (call.guard != kSink) fault("a call with a predicate is unsupported");
    if (++depth_ > kMaxCallDepth) fault("recursion is unsupported");
    inline_function(callee->second.start, call.operands);
    --depth_;
  }

  // `arguments` starts with the result, if there is one.
  void inline_function(Cursor cursor, const std::vector<Operand>& arguments) {
    std::vector<Declaration> parameters = read_parameters(cursor);
    cursor.next();
    for (const Declaration& parameter : read_parameters(cursor)) parameters.push_back(parameter);
    if (parameters.size() != arguments.size()) fault("a call has the wrong number of arguments");
    Scope& scope = scopes_.emplace_back();
    for (size_t i = 0; i < arguments.size(); ++i) scope.names[parameters[i].name] = arguments[i];
    while (cursor.peek() != "{") cursor.next();
    read_block(scope, cursor);
    scope.labels[kReturn] = kernel_.code.size();
  }

  Module& module_;
  Kernel& kernel_;
  Symbols symbols_;
  std::deque<Scope> scopes_;
  std::vector<LabelUse> label_uses_;
  std::map<std::string_view, Cursor> branch_tables_;
  int depth_ = 0;
};

}  // namespace

Kernel decode_kernel(Module& module, Cursor start) {
  Kernel kernel{.source = module.source, .max_threads = kMaxBlockThreads};
  Reader(module, kernel).read_entry(start);
  return kernel;
}

}  // namespace simulator
