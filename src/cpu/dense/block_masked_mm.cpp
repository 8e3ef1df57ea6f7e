// The dense product's blocking, with the blocks that a mask turns off neither packed nor
// multiplied.

#include <algorithm>

#include "core/ops/matmul.h"
#include "core/runtime/backend.h"
#include "cpu/convert.h"
#include "cpu/dense/gemm_kernels.h"
#include "cpu/dense/gemm_tiling.h"
#include "cpu/workspace.h"

namespace brazen::cpu {
namespace {

/// A float32 factor for each block of a matrix.
struct Mask {
  Matrix factors;

  float operator()(int64_t down, int64_t across) const {
    return *reinterpret_cast<const float*>(factors.from(down, across).data);
  }
};

/// One task: the blocks of the output in some rows and columns of one product.
class MaskedTile {
 public:
  /// Counted in blocks.
  struct Span {
    int64_t begin, end;
  };

  MaskedTile(const Gemm& product, int64_t block, Mask out, Mask left, Mask right, Span rows,
             Span columns)
      : product_(product),
        block_(block),
        out_(out),
        left_(left),
        right_(right),
        rows_(rows),
        columns_(columns),
        slab_(std::min(kBlockDepth / block, ceil_div(product.k, block))),
        across_(columns.end - columns.begin),
        memory_((slab_ * (across_ + 1) + (rows.end - rows.begin) * across_) * block * block) {}

  void run() {
    for_each_output([&](int64_t i, int64_t j) {
      if (out_(i, j) != 0) std::fill_n(sums(i, j), block_ * block_, 0.0F);
    });
    const int64_t depth = ceil_div(product_.k, block_);
    for (int64_t first = 0; first < depth; first += slab_) {
      add_slab({first, std::min(depth, first + slab_)});
    }
    alignas(64) static constexpr float kZeros[64] = {};
    for_each_output([&](int64_t i, int64_t j) {
      Gemm scaled = product_;
      scaled.alpha = out_(i, j);
      const bool off = scaled.alpha == 0;
      kernels_.finish(scaled, i * block_, length(i, product_.m), j * block_, length(j, product_.n),
                      off ? kZeros : sums(i, j), off ? 0 : block_);
    });
  }

 private:
  template <class Body>
  void for_each_output(const Body& body) const {
    for (int64_t i = rows_.begin; i < rows_.end; ++i) {
      for (int64_t j = columns_.begin; j < columns_.end; ++j) body(i, j);
    }
  }

  /// The length of a block along an axis, which is less than a whole one at the end.
  int64_t length(int64_t index, int64_t total) const {
    return std::min(block_, total - index * block_);
  }
  // The memory holds a row of a's blocks, a column of b's for each of the output's, and the sums.
  float* left_rows() { return memory_.data(); }
  float* right_column(int64_t j) {
    return memory_.data() + (1 + j - columns_.begin) * slab_ * block_ * block_;
  }
  float* sums(int64_t i, int64_t j) {
    return right_column(columns_.end) +
           ((i - rows_.begin) * across_ + j - columns_.begin) * block_ * block_;
  }

  void pack(const Matrix& from, int64_t rows, int64_t columns, float factor, float* to,
            int64_t stride) const {
    kernels_.pack(from, rows, columns, kernels_.rows_at(to, stride));
    if (factor != 1) kernels_.scale(to, stride, rows, columns, factor);
  }

  /// Adds the products over a few blocks of the depth. Each block is packed when first needed.
  void add_slab(Span slab) {
    const int64_t stride = slab_ * block_;
    SmallVector<bool, 128> right_packed(across_ * slab_, false);
    for (int64_t i = rows_.begin; i < rows_.end; ++i) {
      SmallVector<bool, 8> left_packed(slab_, false);
      const int64_t rows = length(i, product_.m);
      Lookahead next = lookahead_after(i, slab);
      for (int64_t j = columns_.begin; j < columns_.end; ++j) {
        if (out_(i, j) == 0) continue;
        const int64_t columns = length(j, product_.n);
        // Neighbouring blocks that are on make one deeper product.
        int64_t depth = 0;
        for (int64_t p = slab.begin; p <= slab.end; ++p) {
          const int64_t at = p - slab.begin;
          if (p < slab.end && left_(i, p) != 0 && right_(p, j) != 0) {
            const int64_t steps = length(p, product_.k);
            if (!std::exchange(left_packed[at], true)) {
              pack(product_.a.from(i * block_, p * block_), rows, steps, left_(i, p),
                   left_rows() + at * block_, stride);
            }
            if (!std::exchange(right_packed[(j - columns_.begin) * slab_ + at], true)) {
              pack(product_.b.from(p * block_, j * block_), steps, columns, right_(p, j),
                   right_column(j) + at * block_ * block_, block_);
            }
            depth += steps;
          } else if (depth > 0) {
            const int64_t start = at * block_ - round_up(depth, block_);
            kernels_.multiply(
                {rows, columns, depth, left_rows() + start, stride, 1, sums(i, j), block_, true},
                kernels_.rows_at(right_column(j) + start * block_, block_), &next);
            depth = 0;
          }
        }
      }
    }
  }

  /// The part of the next row of a's blocks that spans those that are on.
  Lookahead lookahead_after(int64_t i, Span slab) const {
    if (++i == rows_.end) return {};
    while (slab.begin < slab.end && left_(i, slab.begin) == 0) ++slab.begin;
    while (slab.begin < slab.end && left_(i, slab.end - 1) == 0) --slab.end;
    return lookahead_for(product_.a, i * block_, length(i, product_.m), slab.begin * block_,
                         std::min(product_.k, slab.end * block_) - slab.begin * block_);
  }

  const GemmKernels& kernels_ = gemm_kernels();
  const Gemm& product_;
  const int64_t block_;
  const Mask out_, left_, right_;
  const Span rows_, columns_;
  const int64_t slab_, across_;
  Workspace memory_;
};

void block_masked_mm_kernel(Task& task) {
  const int64_t block = task.params<op::BlockMaskedMmParams>().block_size;
  const Tensor& out = task.allocate();
  const Shape batch = dims(out.shape, 0, -2);
  const int64_t m = out.dim(-2);
  const int64_t n = out.dim(-1);
  const int64_t k = task.input(0).dim(-1);
  const Tensor a = task.input(0).broadcast_to(join(batch, {m, k}));
  const Tensor b = task.input(1).broadcast_to(join(batch, {k, n}));
  const auto mask = [&](int input, int64_t rows, int64_t columns) {
    return converted(task.input(input), float32)
        .broadcast_to(join(batch, {ceil_div(rows, block), ceil_div(columns, block)}));
  };
  const Tensor masks[] = {mask(2, m, n), mask(3, m, k), mask(4, k, n)};

  const int64_t count = product(batch);
  const int threads = threads_for(static_cast<double>(out.size()) * static_cast<double>(k));
  const Tiling tiling = choose_tiling(m, n, block, block, count < 4 * threads ? threads : 1);
  const int64_t across = ceil_div(n, tiling.columns);
  const int64_t tiles = ceil_div(m, tiling.rows) * across;
  share(threads, count * tiles, [&](int64_t index) {
    const auto matrix = [&](const Tensor& tensor) {
      return Matrix::of(tensor, offset_of(index / tiles, batch, tensor.strides));
    };
    const auto span = [&](int64_t tile, int64_t size, int64_t total) {
      return MaskedTile::Span{tile * size / block,
                              ceil_div(std::min(total, (tile + 1) * size), block)};
    };
    const Gemm product{m, n, k, matrix(a), matrix(b), matrix(out)};
    MaskedTile(product, block, {matrix(masks[0])}, {matrix(masks[1])}, {matrix(masks[2])},
               span(index % tiles / across, tiling.rows, m),
               span(index % across, tiling.columns, n))
        .run();
  });
}

const RegisterKernel kBlockMaskedMm(op::kBlockMaskedMm, DeviceType::cpu, block_masked_mm_kernel);

}  // namespace
}  // namespace brazen::cpu
