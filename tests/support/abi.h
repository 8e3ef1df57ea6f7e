#pragma once

// Compares our declarations of a library's functions with those of its own header. Ours say `void*`
// and `int` for its handles and enums, so what must agree is how the values are passed.

#include <cstddef>
#include <type_traits>

namespace abi_check {

template <class T>
constexpr bool kIsWord = std::is_integral_v<T> || std::is_enum_v<T> || std::is_pointer_v<T>;

template <class Ours, class Theirs>
constexpr bool is_passed_alike();

template <class Result, class... Args, class TheirResult, class... TheirArgs>
constexpr bool is_called_alike(Result (*)(Args...), TheirResult (*)(TheirArgs...)) {
  if constexpr (sizeof...(Args) != sizeof...(TheirArgs)) {
    return false;
  } else {
    return is_passed_alike<Result, TheirResult>() && (is_passed_alike<Args, TheirArgs>() && ...);
  }
}

template <class Ours, class Theirs>
constexpr bool is_passed_alike() {
  using Target = std::remove_pointer_t<Ours>;
  using TheirTarget = std::remove_pointer_t<Theirs>;
  if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
    return std::is_void_v<Ours> && std::is_void_v<Theirs>;
  } else if constexpr (!std::is_pointer_v<Ours>) {
    return sizeof(Ours) == sizeof(Theirs) && kIsWord<Ours> == kIsWord<Theirs> &&
           !std::is_pointer_v<Theirs>;
  } else if constexpr (std::is_void_v<Target>) {
    return kIsWord<Theirs> && sizeof(Theirs) == sizeof(Ours);  // A device address is an integer.
  } else if constexpr (!std::is_pointer_v<Theirs>) {
    return false;
  } else if constexpr (std::is_function_v<Target>) {
    return is_called_alike(Ours{}, Theirs{});
  } else if constexpr (std::is_class_v<Target>) {
    return std::is_class_v<TheirTarget>;  // Its fields are compared one by one.
  } else {
    return is_passed_alike<Target, TheirTarget>();
  }
}

}  // namespace abi_check
