// Convolution as a product of patches and weights. Patches are gathered a block at a time.

#include "core/ops/conv.h"

#include <algorithm>
#include <vector>

#include "core/ops/conv_phases.h"
#include "core/runtime/backend.h"
#include "cpu/convert.h"
#include "cpu/copy.h"
#include "cpu/dense/conv_kernels.h"
#include "cpu/dense/gemm.h"
#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

using op::Slide;
using Problem = op::ConvProblem;

/// One group's matrix, with a row for each output position and a column for each tap and channel.
/// T has the size of an input element.
template <class T>
class Patches {
 public:
  Patches(const Problem& problem, int64_t group)
      : problem_(problem),
        channels_(problem.w.dim(-1)),
        data_(problem.x.as<T>() + group * channels_) {}

  void read(int64_t row, int64_t rows, int64_t column, int64_t columns, T* to,
            int64_t stride) const {
    const auto& slides = problem_.slides;
    const int64_t line_length = slides.back().taps * channels_;
    const int64_t first_line = column / line_length;
    Shape starts(slides.size());
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t image = problem_.locate(row + i, starts);
      int64_t begin = column - first_line * line_length;
      for (int64_t line = first_line, done = 0; done < columns; ++line, begin = 0) {
        const int64_t count = std::min(line_length - begin, columns - done);
        T* destination = to + i * stride + done;
        if (const int64_t offset = line_offset(line, starts); offset >= 0) {
          read_line(data_ + image + offset, starts.back(), begin, begin + count, destination);
        } else {
          std::fill_n(destination, count, T{});
        }
        done += count;
      }
    }
  }

 private:
  /// A line is the taps along the last spatial axis. Gives -1 if it lies in the padding.
  int64_t line_offset(int64_t line, const Shape& starts) const {
    int64_t offset = 0;
    for (size_t axis = starts.size() - 1; axis-- > 0;) {
      const Slide& slide = problem_.slides[axis];
      const int64_t at = starts[axis] + (axis == 0 ? line : line % slide.taps) * slide.gap;
      if (at < 0 || at >= slide.length) return -1;
      offset += at * slide.input_stride;
      if (axis > 0) line /= slide.taps;
    }
    return offset;
  }

  /// Copies columns [begin, end) of a line.
  void read_line(const T* line, int64_t start, int64_t begin, int64_t end, T* to) const {
    const Slide& slide = problem_.slides.back();
    const auto [first_tap, last_tap] = slide.taps_inside(start);
    const int64_t first = std::clamp(first_tap * channels_, begin, end);
    const int64_t last = std::clamp(last_tap * channels_, begin, end);
    to = std::fill_n(to, first - begin, T{});
    std::fill_n(to + (last - first), end - last, T{});
    if (first == last) return;
    const int64_t tap_stride = slide.gap * slide.input_stride;
    const int64_t origin = start * slide.input_stride;
    if (tap_stride == channels_) {
      std::copy_n(line + (origin + first), last - first, to);
    } else if (channels_ == 1) {
      for (int64_t tap = first; tap < last; ++tap) *to++ = line[origin + tap * tap_stride];
    } else {
      for (int64_t at = first, tap = first / channels_; at < last; ++tap) {
        const int64_t channel = at - tap * channels_;
        const int64_t count = std::min(channels_ - channel, last - at);
        to = std::copy_n(line + (origin + tap * tap_stride + channel), count, to);
        at += count;
      }
    }
  }

  const Problem& problem_;
  int64_t channels_;
  const T* data_;
};

/// One group's product, with the patches left out. The weights must be row-major.
Gemm product_of(const Problem& problem, int64_t group) {
  const Tensor& w = problem.w;
  const int64_t n = w.dim(0) / problem.groups;
  const int64_t k = w.size() / w.dim(0);
  return {problem.positions(),
          n,
          k,
          {},
          Matrix{w.data, w.dtype, 1, k}.from(0, group * n),
          Matrix{problem.out.data, problem.out.dtype, w.dim(0), 1}.from(0, group * n)};
}

/// Calls `body(group, product, run)` for each group.
template <class Body>
void for_each_group(const Problem& problem, const Body& body) {
  const Gemm first = product_of(problem, 0);
  for_each_gemm(problem.groups, first.m * first.n * first.k, [&](int64_t group, GemmRunner run) {
    body(group, product_of(problem, group), run);
  });
}

void multiply_in_place(const Problem& problem) {
  for_each_group(problem, [&](int64_t group, Gemm product, GemmRunner run) {
    const Tensor& x = problem.x;
    product.a = Matrix{x.data, x.dtype, x.dim(-1), 1}.from(0, group * product.k);
    run(product);
  });
}

void multiply_through_reader(const Problem& problem) {
  for_each_group(problem, [&](int64_t group, Gemm product, GemmRunner run) {
    const Patches<float> patches(problem, group);
    const BlockReader reader{[](const void* context, int64_t row, int64_t rows, int64_t column,
                                int64_t columns, float* to, int64_t stride) {
                               static_cast<const Patches<float>*>(context)->read(
                                   row, rows, column, columns, to, stride);
                             },
                             &patches};
    product.a = Matrix::of(reader);
    run(product);
  });
}

/// For the dtypes that readers do not serve, and for so few outputs that dot products are faster.
template <class T>
void multiply_in_blocks(const Problem& problem) {
  // A block of patches stays in the second-level cache.
  constexpr int64_t kBlockBytes = 256 << 10;
  const Gemm whole = product_of(problem, 0);
  const int64_t rows = std::clamp<int64_t>(kBlockBytes / sizeof(T) / whole.k, 1, whole.m);
  const int64_t blocks = ceil_div(whole.m, rows);
  for_each_gemm(blocks * problem.groups, rows * whole.n * whole.k, [&](int64_t i, GemmRunner run) {
    const int64_t group = i % problem.groups;
    const int64_t row = i / problem.groups * rows;
    Gemm product = product_of(problem, group);
    product.m = std::min(rows, whole.m - row);
    const Scratch<T> block(product.m * product.k);
    Patches<T>(problem, group).read(row, product.m, 0, product.k, block.data(), product.k);
    product.a = {reinterpret_cast<std::byte*>(block.data()), problem.x.dtype, product.k, 1};
    product.out = product.out.from(row, 0);
    run(product);
  });
}

/// Lists the taps that land inside the input for one output position, and gives their number.
int64_t list_taps(const Problem& problem, int64_t position, Shape& starts, Tap* taps) {
  taps[0] = {problem.locate(position, starts), 0};
  int64_t count = 1;
  int64_t weight_stride = problem.groups;
  for (size_t axis = starts.size(); axis-- > 0;) {
    const Slide& slide = problem.slides[axis];
    const auto [first, last] = slide.taps_inside(starts[axis]);
    // Backward, because the first copy of the list overwrites the original.
    for (int64_t tap = last; tap-- > first;) {
      const int64_t input = (starts[axis] + tap * slide.gap) * slide.input_stride;
      for (int64_t i = 0; i < count; ++i) {
        taps[(tap - first) * count + i] = {taps[i].input + input,
                                           taps[i].weight + tap * weight_stride};
      }
    }
    count *= last - first;
    weight_stride *= slide.taps;
  }
  return count;
}

void convolve_depthwise(const Problem& problem) {
  // The weights and a window of this many channels stay in the first-level cache.
  constexpr int64_t kChannels = 1024;
  const Tensor weights = weights_by_tap(problem.w);
  const Tensor& x = problem.x;
  const int64_t channels = problem.groups;
  const int64_t positions = problem.positions();
  const int64_t tap_count = weights.size() / channels;
  const auto sum_taps = depthwise_kernels().sum_taps;
  // Four multiply-adds cost about as much as one cheap element.
  const int64_t grain = grain_for(tap_count * std::min(channels, kChannels) / 4);
  parallel_for(ceil_div(channels, kChannels) * positions, grain, [&](int64_t begin, int64_t end) {
    SmallVector<Tap, 32> taps(tap_count);
    Shape starts(problem.slides.size());
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = i / positions * kChannels;
      const int64_t position = i % positions;
      const int64_t count = list_taps(problem, position, starts, taps.data());
      sum_taps(x.dtype, x.data + first * x.itemsize(), weights.as<float>() + first, taps.data(),
               count, std::min(kChannels, channels - first),
               problem.out.data + (position * channels + first) * x.itemsize());
    }
  });
}

bool is_depthwise(const Tensor& w, int64_t groups) {
  return groups > 1 && w.dim(0) == groups && w.dim(-1) == 1 && w.itemsize() <= 4;
}

void solve(Problem problem) {
  if (is_depthwise(problem.w, problem.groups)) return convolve_depthwise(problem);
  problem.w = row_major(problem.w);
  if (problem.is_pointwise()) return multiply_in_place(problem);
  if (problem.x.itemsize() == 8) return multiply_in_blocks<uint64_t>(problem);
  problem.x = converted(problem.x, float32);
  constexpr int64_t kFewOutputs = 8;
  if (problem.w.dim(0) / problem.groups <= kFewOutputs) return multiply_in_blocks<float>(problem);
  multiply_through_reader(problem);
}

void conv_kernel(Task& task) {
  const Tensor& w = task.input(1);
  const Tensor& out = task.allocate();
  const op::ConvPhases phases(task.params(), task.input(0).shape, w, out);
  if (task.input(0).size() == 0 || w.size() == 0) return fill_zeros(out);

  Tensor x = row_major(task.input(0));
  const bool has_several = phases.count() > 1;
  // Gathering reads float32, and every phase would otherwise convert the input again.
  if (has_several && is_half(out.dtype) && !is_depthwise(w, phases.groups())) {
    x = converted(x, float32);
  }
  for (int64_t number = 0; number < phases.count(); ++number) {
    Problem part = phases.part(number, x);
    const Tensor target = part.out;
    if (has_several) part.out = Tensor::empty(target.shape, out.dtype);
    part.w.size() == 0 ? fill_zeros(part.out) : solve(part);
    if (has_several) copy(part.out, target);
  }
}

const RegisterKernel kConv(op::kConv, DeviceType::cpu, conv_kernel);

}  // namespace

Tensor weights_by_tap(const Tensor& w) {
  const int64_t taps = w.size() / w.dim(0);
  if (taps > DepthwiseKernels::kMaxSpreadTaps || !w.is_row_major()) {
    return converted(w.with_axis_last(0), float32);
  }
  Tensor table = Tensor::empty({taps, w.dim(0)}, float32);
  depthwise_kernels().spread(w.dtype, w.data, w.dim(0), taps, table.as<float>());
  return table;
}

}  // namespace brazen::cpu
