#pragma once

#include "cpu/simd/recurrent/matrix.h"

namespace brazen::cpu::BRAZEN_ISA {

/// The states that a backward pass needs, before each of `count` stages. One is saved for each span
/// of stages, and those within a span are computed again. So a single span takes one forward sweep,
/// and more take two.
class Checkpoints {
 public:
  Checkpoints(int64_t count, int64_t rows, int64_t columns)
      : count_(count),
        spans_(ceil_div(count, kSpan)),
        rows_(padded(rows)),
        states_((spans_ + least(count, kSpan - 1) + 1) * rows_, columns) {}

  MatrixView before(int64_t stage) const {
    return states_.from((stage % kSpan == 0 ? stage / kSpan : spans_ + stage % kSpan) * rows_);
  }

  /// Calls `backward(stage)` from the last stage to the first, with the state before each in place.
  /// The first state must be set, and `forward(stage)` makes the one after a stage.
  template <class Forward, class Backward>
  void reverse(const Forward& forward, const Backward& backward) const {
    for (int64_t stage = count_; stage-- > 0;) {
      const bool is_last = stage + 1 == count_;
      if (is_last || stage % kSpan == kSpan - 1) {
        for (int64_t earlier = is_last ? 0 : stage + 1 - kSpan; earlier < stage; ++earlier) {
          forward(earlier);
        }
      }
      backward(stage);
    }
  }

 private:
  static constexpr int64_t kSpan = 32;

  int64_t count_, spans_, rows_;
  Matrix states_;
};

}  // namespace brazen::cpu::BRAZEN_ISA
