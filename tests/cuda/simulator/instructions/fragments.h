#pragma once

// What mma and wgmma share: one warp's product of 16 rows by some columns.

#include "instructions/floats.h"
#include "machine/warp.h"

namespace simulator {

/// Rows along M or N, each with up to 32 elements along K. A float holds any of them exactly.
template <int rows>
using Matrix = std::array<std::array<float, rows>, 32>;

/// Converts the elements of an operand.
class Elements {
 public:
  explicit Elements(Type type) : type_(type), integer_(type), halves_(half_values()) {}

  int bits() const { return type_.bits; }
  float operator()(u64 value) const {
    if (type_.kind == Kind::f16) return halves_[value & 0xFFFF];
    if (type_.kind == Kind::bf16) return as_f32(value << 16);
    return type_.is_float() ? widen(type_.kind, value) : i64(integer_(value));
  }

 private:
  Type type_;
  Integer integer_;
  const float* halves_;
};

/// Each register is a tile of 8 rows by 16 bytes, of which lane l has word l % 4 of row l / 4.
/// Tiles go down the rows first, and then along K.
template <int rows>
void read_fragment(const Warp& warp, const Operand& operand, Elements elements, Matrix<rows>& to) {
  const int per_word = 32 / elements.bits(), tiles = rows / 8;
  for (size_t tile = 0; tile < operand.items.size(); ++tile) {
    const Row& words = warp.row(operand.items[tile]);
    for (int lane = 0; lane < kLanes; ++lane) {
      const int row = tile % tiles * 8 + lane / 4, k = (tile / tiles * 4 + lane % 4) * per_word;
      for (int i = 0; i < per_word; ++i)
        to[k + i][row] = elements(words[lane] >> i * elements.bits());
    }
  }
}

/// The accumulators of 16 rows by 8 columns. They have 32 bits, or are pairs of f16.
struct Accumulators {
  Type type;
  const int* registers;
};

/// Sets `d` to the product of `rows` of `a` with `b`, plus `c` unless it has no registers.
void multiply_tile(Warp& warp, const Matrix<16>& a, const Matrix<8>& b, int rows, int depth,
                   Accumulators c, Accumulators d);

}  // namespace simulator
