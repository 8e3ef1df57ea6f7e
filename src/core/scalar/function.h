#pragma once

// The numbers, names and type rules of the scalar functions in table.inc.

#include <cstdint>
#include <optional>
#include <string_view>

#include "brazen/dtype.h"

namespace brazen::scalar {

/// A set of dtypes, as a mask over their numbers.
struct Dtypes {
  constexpr Dtypes() = default;
  constexpr Dtypes(Dtype dtype) : mask(1U << static_cast<unsigned>(dtype)) {}
  constexpr Dtypes(DtypeCategory category) : mask(static_cast<unsigned>(category)) {}

  constexpr bool has(Dtype dtype) const { return (mask & Dtypes(dtype).mask) != 0; }
  constexpr Dtypes with(Dtypes more) const {
    more.mask |= mask;
    return more;
  }

  unsigned mask = 0;
};

/// What a function does with the dtype that its operands promote to.
struct TypeRule {
  Dtypes takes;
  /// These are converted to `substitute` first. Any other dtype is an error.
  Dtypes converts;
  Dtype substitute = float32;
  /// By default the result has the operands' dtype.
  std::optional<Dtype> result;
  /// Complex operands give float32.
  bool real_result = false;

  constexpr Dtype result_for(Dtype operands) const {
    return real_result && operands == complex64 ? float32 : result.value_or(operands);
  }
};

inline constexpr Dtypes kExact = Dtypes(DtypeCategory::integer).with(bool_);

inline constexpr TypeRule kAny{.takes = DtypeCategory::generic};
inline constexpr TypeRule kNumber{.takes = DtypeCategory::number};
inline constexpr TypeRule kReal{.takes = kExact.with(DtypeCategory::floating)};
inline constexpr TypeRule kComplex{.takes = complex64};
inline constexpr TypeRule kInexact{.takes = DtypeCategory::inexact, .converts = kExact};
inline constexpr TypeRule kFloating{.takes = DtypeCategory::floating, .converts = kExact};
inline constexpr TypeRule kPart{.takes = DtypeCategory::generic, .real_result = true};
inline constexpr TypeRule kTest{.takes = DtypeCategory::generic, .result = bool_};
inline constexpr TypeRule kLogical{
    .takes = bool_, .converts = DtypeCategory::number, .substitute = bool_};
inline constexpr TypeRule kBits{.takes = kExact};
inline constexpr TypeRule kShift{
    .takes = DtypeCategory::integer, .converts = bool_, .substitute = uint8};
inline constexpr TypeRule kEncode{
    .takes = float32, .converts = DtypeCategory::floating, .result = uint8};
inline constexpr TypeRule kDecode{.takes = uint8, .result = float32};

/// Two functions bend their rule: `astype` gives the instruction's dtype, whatever that is, and the
/// first operand of `where` is a boolean.
enum class Function : int64_t {
#define BRAZEN_SCALAR(name, ...) name,
#include "core/scalar/table.inc"
#undef BRAZEN_SCALAR
};

struct Signature {
  std::string_view name;
  int arity;
  TypeRule rule;
};

inline constexpr Signature kSignatures[] = {
#define BRAZEN_SCALAR(name, arity, rule, ...) {#name, arity, rule},
#include "core/scalar/table.inc"
#undef BRAZEN_SCALAR
};
inline constexpr int kFunctionCount = sizeof(kSignatures) / sizeof(Signature);

constexpr const Signature& signature_of(Function function) {
  return kSignatures[static_cast<int>(function)];
}

}  // namespace brazen::scalar
