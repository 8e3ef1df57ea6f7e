#pragma once

#include "ptx/kernel.h"

namespace simulator {

enum class Kind { bits, unsigned_integer, signed_integer, f64, f32, tf32, f16, bf16, e4m3, e5m2 };

struct Type {
  Kind kind = Kind::bits;
  /// Of one element; zero if this is no type.
  int bits = 0;
  /// Two for f16x2 and the like.
  int count = 1;

  int bytes() const { return (bits * count + 7) / 8; }
  bool is_float() const { return kind >= Kind::f64; }
  bool is_signed() const { return kind == Kind::signed_integer; }
};

Type type_named(std::string_view name);

/// Reads a register as an integer type, extended to 64 bits.
struct Integer {
  explicit Integer(Type type)
      : mask(low_bits(type.bits * type.count)),
        sign(type.is_signed() ? u64{1} << (type.bits - 1) : 0) {}
  u64 operator()(u64 value) const { return ((value & mask) ^ sign) - sign; }
  /// A number that compares, unsigned, as the value does.
  u64 order(u64 value) const { return (value & mask) ^ sign; }

  u64 mask;
  u64 sign;
};

/// An instruction being decoded. A modifier that no decoder asks about makes it unsupported, so
/// that none is dropped in silence.
class Opcode {
 public:
  explicit Opcode(const Instruction& instruction);

  bool has(std::string_view modifier);
  /// The position in `choices` of the first modifier that is among them, or -1.
  int choice(std::initializer_list<std::string_view> choices);
  /// Accepts modifiers that change nothing here. One that ends in "::" is a prefix.
  void ignore(std::initializer_list<std::string_view> modifiers);
  /// Accepts the qualifiers of ordering, scope and caching.
  void ignore_memory_hints();
  /// Takes the first state space that has not been taken.
  Space space();
  /// Takes a modifier such as m16n8k16, and gives its numbers.
  std::array<int, 3> shape();
  Type type(size_t index = 0) const;
  bool is_float() const { return !types.empty() && types[0].is_float(); }
  void require_arch(int arch) const;
  void require_all_taken() const;

  std::string_view name;
  std::vector<Type> types;
  const std::vector<Operand>& operands;

 private:
  std::vector<std::string_view> modifiers_;
  u64 taken_ = 0;
};

/// Gives the action for an opcode, or an empty one to leave it to another decoder of that name.
using Decoder = Action (*)(Opcode&);

/// A static one adds a decoder for the opcodes that start with any of `names`.
struct Decodes {
  Decodes(std::initializer_list<std::string_view> names, Decoder decoder);
};

/// An instruction that cannot be decoded faults when it runs.
Action decode(const Instruction& instruction);

}  // namespace simulator
