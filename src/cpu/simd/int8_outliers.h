#pragma once

// The few activations that are far larger than the rest of their token. Rounded with their step,
// they would leave its other values only a few levels. So they count as zero there, and meet their
// columns of weights in float32, as in LLM.int8(). Every kernel sums those terms in the order of
// the columns and adds the sum last, so the result does not depend on the kernel.

#include <span>

#include "cpu/simd/int8_steps.h"
#include "cpu/simd/unpack.h"

namespace brazen::cpu::BRAZEN_ISA {

struct Outlier {
  uint32_t code;  ///< Its column, in the decoder's order.
  float value;
};

/// In arranged activations, a list for each token follows the steps of all the tokens. It is a
/// count, and room for `capacity` outliers.
class OutlierLists {
 public:
  OutlierLists(const PackedMatrix& w, const std::byte* arranged, int64_t tokens)
      : first_(arranged + tokens * steps_bytes(w)), bytes_(list_bytes(w)) {}

  /// One column in 64. Beyond that, the exact terms would cost about as much as the product.
  static int64_t capacity(const PackedMatrix& w) { return w.columns / 64 + 4; }
  static int64_t token_bytes(const PackedMatrix& w) { return steps_bytes(w) + list_bytes(w); }

  std::span<const Outlier> operator[](int64_t token) const {
    const std::byte* list = first_ + token * bytes_;
    return {reinterpret_cast<const Outlier*>(list + sizeof(uint32_t)), load<uint32_t>(list)};
  }

  /// For the code that arranges, which owns the memory.
  Outlier* room(int64_t token) const { return const_cast<Outlier*>((*this)[token].data()); }
  void set_count(int64_t token, uint32_t count) const {
    store(const_cast<std::byte*>(first_) + token * bytes_, count);
  }

 private:
  static int64_t steps_bytes(const PackedMatrix& w) {
    return (w.columns + kSpan - 1) / kSpan *
           span_bytes(unpacker_for_products(*w.format).coding.step);
  }
  static int64_t list_bytes(const PackedMatrix& w) {
    return capacity(w) * int64_t{sizeof(Outlier)} + int64_t{sizeof(uint32_t)};
  }

  const std::byte* first_;
  int64_t bytes_;
};

/// Adds an outlier's term for each row of `w`, which was unpacked from column `first` on.
BRAZEN_INLINE F32 add_outlier(F32 sum, const Unpacked& w, const Coding& coding, int64_t first,
                              const Outlier& x) {
  const uint32_t at = x.code - first;
  const Factors factors = coding.with_zero_in_bias(w.factors[at >> __builtin_ctz(coding.step)]);
  const F32 code = to_float(w.quads[at / 4] >> (at % 4 * 8) & 0xffU);
  return fma(fma(code, factors.scale, factors.bias), splat(x.value), sum);
}

/// The sum of one token's terms, for a kernel that keeps no unpacked weights. The lanes' rows have
/// just been read, and this ends their prefetching.
F32 sum_outliers(MatrixLanes& lanes, std::span<const Outlier> outliers);

}  // namespace brazen::cpu::BRAZEN_ISA
