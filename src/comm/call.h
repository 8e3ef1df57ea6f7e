#pragma once

#include <cstdint>
#include <string>

#include "brazen/dtype.h"

namespace brazen::comm {

enum class Kind : uint8_t {
  barrier,
  all_sum,
  all_max,
  all_min,
  sum_scatter,
  all_gather,
  broadcast,
  send,
  recv,
  split,  ///< An all_gather of colors and keys.
};

/// What ranks must agree on. It travels ahead of a call's data.
struct Call {
  Kind kind = Kind::barrier;
  Dtype dtype = uint8;
  uint16_t unused = 0;
  int32_t peer = 0;  ///< The root, or the other end of a send or recv.
  uint64_t bytes = 0;

  bool operator==(const Call&) const = default;
  bool is_collective() const { return kind != Kind::send && kind != Kind::recv; }
  /// The call that the peer of `rank` must make.
  Call counterpart(int rank) const {
    if (is_collective()) return *this;
    return {kind == Kind::send ? Kind::recv : Kind::send, dtype, 0, rank, bytes};
  }
};

const char* name_of(Kind kind);
/// "all_sum of 4096 bytes of float32".
std::string describe(const Call& call);
/// Throws the Failure that shows both calls.
[[noreturn]] void disagree(int rank, const Call& call, int other_rank, const Call& other_call);

}  // namespace brazen::comm
