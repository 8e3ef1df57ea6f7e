// Scans. Along the output's last axis, vectors run along each line; along any other, across lines.

#include <algorithm>

#include "core/ops/reduce.h"
#include "core/runtime/backend.h"
#include "cpu/convert.h"
#include "cpu/dense/patches.h"

namespace brazen::cpu {
namespace {

using op::Combine;

/// With fewer lines than this to share among threads, long ones are cut into pieces. The rule must
/// not depend on the thread count, since it changes the rounding.
constexpr int64_t kEnoughLines = 16;
constexpr int64_t kLinePiece = 64 * kBlockLength;

/// An inclusive, forward scan. The target's lines may run backwards in memory.
class Scanner {
 public:
  Scanner(Combine combine, const Tensor& source, const Tensor& target, int axis)
      : combine_(combine),
        function_(kCombineFunctions[static_cast<int>(combine)]),
        source_(source),
        target_(target),
        axis_(axis),
        dtype_(source.dtype),
        wide_(compute_dtype(dtype_)),
        scan_(reduction_loops().combine[static_cast<int>(combine)][wide_].scan) {}

  void run() const { axis_ + 1 < source_.ndim() ? run_across() : run_along(); }

 private:
  void run_across() const {
    const int last = source_.ndim() - 1;
    const int64_t length = source_.shape[axis_];
    const int64_t columns = source_.shape[last];
    // Narrower patches keep every thread busy, down to a width that the prefetcher still follows.
    const int64_t shares = ceil_div(thread_count(), source_.size() / length / columns);
    const int64_t width =
        std::clamp<int64_t>(round_up(ceil_div(columns, shares), 16), 256, kBlockLength);
    const BlockLoop loop = loop_for(function_, dtype_);
    const BlockLoop store = conversion_loops().store[dtype_];
    const int64_t itemsize = size_of(dtype_);
    for_each_patch(source_, target_.strides, {axis_, length, last, width}, [&](const Patch& patch) {
      Block scratch;
      Block totals;
      const void* previous = nullptr;
      for (int64_t i = 0; i < length; ++i) {
        const void* row = read_block(patch.source + i * source_.strides[axis_] * itemsize, dtype_,
                                     patch.columns, source_.strides[last], scratch);
        void* out = target_.data + (patch.target + i * target_.strides[axis_]) * itemsize;
        void* running = dtype_ == wide_ ? out : &totals;
        if (i == 0) {
          conversion_loops().store[wide_](running, row, nullptr, nullptr, patch.columns);
        } else {
          loop(running, previous, row, nullptr, patch.columns);
        }
        if (running != out) store(out, running, nullptr, nullptr, patch.columns);
        previous = running;
      }
    });
  }

  /// Scans a piece of a line on from `carry`. With no `out`, it only updates that.
  void scan_piece(const Patch& patch, std::byte* out, Slot& carry) const {
    const ConversionLoops& conversions = conversion_loops();
    const int64_t stride = source_.strides[axis_];
    const int64_t itemsize = size_of(dtype_);
    const bool is_backwards = target_.strides[axis_] < 0;
    Block scratch;
    Block reversed;
    for (int64_t i = 0; i < patch.length; i += kBlockLength) {
      const int64_t count = std::min(kBlockLength, patch.length - i);
      const void* values =
          read_block(patch.source + i * stride * itemsize, dtype_, count, stride, scratch);
      const bool is_direct = out != nullptr && dtype_ == wide_ && !is_backwards;
      scan_(is_direct ? out + i * itemsize : scratch.bytes, values, count, &carry);
      if (is_direct || out == nullptr) continue;
      const void* results = &scratch;
      if (is_backwards) {
        results =
            read_block(scratch.bytes + (count - 1) * size_of(wide_), wide_, count, -1, reversed);
      }
      const int64_t lowest = is_backwards ? 1 - i - count : i;
      conversions.store[dtype_](out + lowest * itemsize, results, nullptr, nullptr, count);
    }
  }

  void run_along() const {
    const int64_t length = source_.shape[axis_];
    const int64_t lines = source_.size() / length;
    const Slot wide_identity = identity_of(combine_, dtype_);
    Slot identity{};
    conversion_loops().cast[wide_][carry_dtype(dtype_)](&identity, &wide_identity, nullptr, nullptr,
                                                        1);
    const auto out_of = [&](const Patch& patch) {
      return target_.data + patch.target * size_of(dtype_);
    };
    // A piece's own product could overflow where the running one does not.
    if (lines >= kEnoughLines || length < 4 * kLinePiece || combine_ == Combine::prod) {
      const bool is_dense =
          dtype_ == wide_ && source_.strides[axis_] == 1 && target_.strides[axis_] == 1;
      return for_each_patch(source_, target_.strides, {axis_, length}, [&](const Patch& patch) {
        Slot carry = identity;
        if (is_dense) return scan_(out_of(patch), patch.source, length, &carry);
        scan_piece(patch, out_of(patch), carry);
      });
    }

    const Cut cut{axis_, kLinePiece};
    const int64_t pieces = ceil_div(length, kLinePiece);
    Strides piece_strides = target_.strides;
    piece_strides[axis_] *= kLinePiece;
    const Scratch<Slot> carries(lines * pieces);
    for_each_patch(source_, piece_strides, cut, [&](const Patch& patch) {
      Slot total = identity;
      scan_piece(patch, nullptr, total);
      carries[patch.number] = total;
    });
    const BlockLoop loop = loop_for(function_, carry_dtype(dtype_));
    Slot running = identity;
    for (int64_t i = 0; i < lines * pieces; ++i) {
      if (i % pieces == 0) running = identity;
      const Slot total = std::exchange(carries[i], running);
      loop(&running, &running, &total, nullptr, 1);
    }
    for_each_patch(source_, piece_strides, cut, [&](const Patch& patch) {
      Slot carry = carries[patch.number];
      scan_piece(patch, out_of(patch), carry);
    });
  }

  Combine combine_;
  scalar::Function function_;
  const Tensor& source_;
  const Tensor& target_;
  int axis_;
  Dtype dtype_;
  Dtype wide_;
  decltype(CombineLoops::scan) scan_;
};

/// Merges the axes on each side of `axis` where both tensors allow it, leaves none after it unless
/// they hold several elements, and gives its new number.
int merge_around(int axis, Tensor& source, Tensor& target) {
  const auto merged = [&](int first, int last) {
    std::array<Strides, 3> parts = {dims(source.shape, first, last),
                                    dims(source.strides, first, last),
                                    dims(target.strides, first, last)};
    if (product(parts[0]) == 1) return std::array<Strides, 3>{};
    collapse(parts[0], std::span(parts).subspan(1));
    return parts;
  };
  const auto before = merged(0, axis);
  const auto after = merged(axis + 1, source.ndim());
  const auto around = [&](int part, int64_t middle) {
    return join(join(before[part], {middle}), after[part]);
  };
  source.shape = target.shape = around(0, source.shape[axis]);
  source.strides = around(1, source.strides[axis]);
  target.strides = around(2, target.strides[axis]);
  return static_cast<int>(before[0].size());
}

void advance(Tensor& tensor, int axis, int64_t entries) {
  tensor.data += entries * tensor.strides[axis] * tensor.itemsize();
}

void scan_kernel(Task& task) {
  const auto params = task.params<op::ScanParams>();
  const Tensor& input = task.input(0);
  Tensor target = params.inclusive != 0 && task.donate(0) ? task.output() : task.allocate();
  Tensor source = input;
  const int axis = merge_around(static_cast<int>(params.axis), source, target);
  const int64_t length = source.shape[axis];

  if (params.reverse != 0) {
    for (Tensor* tensor : {&source, &target}) {
      advance(*tensor, axis, length - 1);
      tensor->strides[axis] *= -1;
    }
  }
  if (params.inclusive == 0) {
    // The identity, and then the inclusive scan of all but the last entry.
    const Slot identity = identity_of(params.combine, input.dtype);
    target.shape[axis] = 1;
    convert(Tensor::wrap(&identity, {}, compute_dtype(input.dtype)).broadcast_to(target.shape),
            target);
    if (length == 1) return;
    source.shape[axis] = target.shape[axis] = length - 1;
    advance(target, axis, 1);
  }
  Scanner(params.combine, source, target, axis).run();
}

const RegisterKernel kScan(op::kScan, DeviceType::cpu, scan_kernel);

}  // namespace
}  // namespace brazen::cpu
