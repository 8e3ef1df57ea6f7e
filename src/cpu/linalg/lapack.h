#pragma once

// LAPACK with 32-bit integers, opened on first use.

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <type_traits>

#include "brazen/dtype.h"

namespace brazen::cpu::lapack {

/// While it lives, the library runs on its caller's thread alone: our pool shares out the matrices,
/// and results do not depend on a thread count. The setting is put back, because NumPy may be using
/// the same library. Throws std::runtime_error if there is no LAPACK.
class Session {
 public:
  Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Whether several threads may be in the library at once.
  static bool is_reentrant();

 private:
  std::lock_guard<std::recursive_mutex> in_use_;
  int threads_ = 0;
};

/// Fails if the library's integers cannot hold `count`.
int checked_count(int64_t count);

/// One of Fortran's routines, for one dtype.
class Routine {
 public:
  /// `name` lacks the dtype's letter: "getrf".
  Routine(std::string_view name, Dtype dtype);

  /// Takes every argument but the last, `info`, which it gives. Flags and integers go by value.
  template <class... Args>
  int operator()(Args... args) const {
    static_assert((0 + ... + int{std::is_same_v<Args, char>}) <= 3);
    int info = 0;
    const auto call = [&](auto... values) {
      // Fortran takes each flag's length after the other arguments, and ignores any surplus.
      using Function = void (*)(decltype(address(values))..., int*, size_t, size_t, size_t);
      reinterpret_cast<Function>(function_)(address(values)..., &info, 1, 1, 1);
    };
    call(narrowed(args)...);
    if (info < 0) reject(-info);
    return info;
  }

 private:
  static int narrowed(int64_t count) { return checked_count(count); }
  template <class T>
  static T narrowed(T value) {
    return value;
  }
  template <class T>
  static auto* address(T& value) {
    if constexpr (std::is_pointer_v<T>) {
      return value;
    } else {
      return &value;
    }
  }
  [[noreturn]] void reject(int argument) const;

  std::string_view name_;
  void* function_;
};

}  // namespace brazen::cpu::lapack
