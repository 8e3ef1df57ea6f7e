#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>

#include "brazen/array.h"
#include "core/error.h"

namespace brazen {

/// What an op needs beyond plain words: a closure, an open file. Such an op cannot be exported.
struct Payload {
  virtual ~Payload() = default;
};

/// An op's parameters as 64-bit words, so that they compare, hash and export without knowing the
/// op.
///
/// An op declares a struct whose fields are all 8 bytes wide (int64_t, uint64_t, double, or an enum
/// on int64_t). A list of any length may follow it, or stand alone.
class Params {
 public:
  Params() = default;

  template <class Head>
  static Params of(const Head& head, std::span<const int64_t> list = {}) {
    static_assert(std::is_trivially_copyable_v<Head> && sizeof(Head) % 8 == 0);
    int64_t words[sizeof(Head) / 8];
    std::memcpy(words, &head, sizeof(Head));
    Params params = list_of(words);
    params.words.append(list.begin(), list.end());
    return params;
  }
  static Params list_of(std::span<const int64_t> list) {
    Params params;
    params.words.append(list.begin(), list.end());
    return params;
  }

  template <class Head>
  Head as() const {
    if (words.size() < sizeof(Head) / 8) fail("op", "An op's parameters are incomplete.");
    Head head;
    std::memcpy(static_cast<void*>(&head), words.data(), sizeof(Head));
    return head;
  }
  /// The list that follows `Head`.
  template <class Head>
  Shape list_after() const {
    as<Head>();
    return {words.begin() + sizeof(Head) / 8, words.end()};
  }
  Shape list() const { return {words.begin(), words.end()}; }

  template <class T>
  T& payload_as() const {
    return static_cast<T&>(*payload);
  }

  friend bool operator==(const Params&, const Params&) = default;

  SmallVector<int64_t, 6> words;
  std::shared_ptr<Payload> payload;
};

class Task;
struct Rules;

using Kernel = void (*)(Task&);

/// One row of the op table. A header in core/ops/ declares it with its parameters; the family's
/// file in ops/ fills in its rules and each back end its kernel, when the library loads.
struct Op {
  std::string_view name;  ///< Stored in exported functions, so it never changes.
  const Rules* rules = nullptr;
  Kernel kernels[kDeviceTypeCount] = {};
};

/// The shape and dtype of one of an op's outputs.
struct Spec {
  Shape shape;
  Dtype dtype;
};

}  // namespace brazen
