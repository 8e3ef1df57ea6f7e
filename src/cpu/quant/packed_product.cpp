// Chooses how to multiply by packed weights, and cuts the work into tasks.

#include "cpu/quant/packed_product.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "core/layout.h"
#include "core/memory/buffer.h"
#include "cpu/dense/gemm.h"
#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

static_assert(kReaderColumns % kSpan == 0);

/// With more tokens than this, decoding blocks of floats for the dense product costs less than
/// decoding in registers for every few tokens.
constexpr int64_t kMostExactTokens = 32;
constexpr int64_t kMostUntransposedTokens = 2 * kFewTokens;

/// Activations are arranged this many bytes at a time, so that they are still in a cache when used.
constexpr int64_t kArrangedBytes = int64_t{8} << 20;

/// Multiplications that repay a task: about ten microseconds' worth. Reading a weight from
/// memory takes as long as multiplying it by about four tokens.
constexpr int64_t kTaskWork = int64_t{1} << 20;
constexpr int64_t kTokensPerRead = 4;

/// At most kMaxTokens tokens of one product.
struct Job {
  const PackedMatrix* w;
  FloatRows x, out;
  int64_t first_token;  ///< Among those of all the jobs that run together.
};

FloatRows part_of(const FloatRows& all, int64_t first, int64_t count) {
  return {all.rows + first, count, all.dtype};
}

void run_jobs(const ProductKernels& kernels, std::span<const Job> jobs) {
  const PackedMatrix& like = *jobs[0].w;
  const int64_t job_count = std::ssize(jobs);
  const int64_t tokens = jobs.back().first_token + jobs.back().x.count;
  const int64_t token_bytes = kernels.token_bytes(like);
  const Scratch<std::byte> arranged(tokens * token_bytes);
  const auto arranged_for = [&](const Job& job) {
    return &arranged[job.first_token * token_bytes];
  };

  parallel_for(tokens, grain_for(like.columns), [&](int64_t begin, int64_t end) {
    auto job = std::ranges::upper_bound(jobs, begin, {}, &Job::first_token) - 1;
    for (; job != jobs.end() && job->first_token < end; ++job) {
      kernels.arrange(*job->w, job->x, std::max<int64_t>(begin - job->first_token, 0),
                      std::min(end - job->first_token, job->x.count), arranged_for(*job));
    }
  });

  // A task's first rows come from memory unprefetched, so tasks start large. They shrink as the
  // work runs out, so that the threads finish together.
  const int64_t height = tokens > kFewTokens * job_count ? kPanelRows : kStreamRows;
  const int64_t panels = ceil_div(like.rows, height);
  const int64_t panel_work = height * like.columns * (tokens / job_count + kTokensPerRead);
  const int64_t total = job_count * panels;
  // A small product gets tasks of one size, as many for each thread if it can keep them all busy.
  int64_t most_tasks = ceil_div(total * panel_work, kTaskWork);
  // Beyond one for each, they are twice as long, because each starts its stream of weights anew.
  if (most_tasks > thread_count())
    most_tasks = std::max<int64_t>(1, most_tasks / 2 / thread_count()) * thread_count();
  const int64_t fewest = ceil_div(total, most_tasks);
  const int64_t shares = int64_t{2} * thread_count();
  SmallVector<int64_t, 64> starts{0};
  for (int64_t left = total; left > 0;) {
    const int64_t size = std::min(left, std::max(fewest, left / shares));
    starts.push_back(starts.back() + size);
    left -= size;
  }
  parallel_tasks(std::ssize(starts) - 1, [&](int64_t task) {
    for (int64_t at = starts[task]; at < starts[task + 1];) {
      const Job& job = jobs[at / panels];
      const int64_t first = at % panels;
      const int64_t last = std::min(panels, first + starts[task + 1] - at);
      kernels.multiply(*job.w, first * height, std::min(like.rows, last * height),
                       arranged_for(job), job.out);
      at += last - first;
    }
  });
}

void multiply_with(const ProductKernels& kernels, std::span<const PackedProduct* const> products) {
  if (products.empty()) return;
  const int64_t most_tokens = kArrangedBytes / kernels.token_bytes(products[0]->w);
  SmallVector<Job, 8> jobs;
  int64_t tokens = 0;
  for (const PackedProduct* product : products) {
    const int64_t all = product->x.count;
    const int64_t each = ceil_div(all, ceil_div(all, kMaxTokens));
    for (int64_t first = 0; first < all; first += each) {
      const int64_t count = std::min(each, all - first);
      if (tokens > 0 && tokens + count > most_tokens) {
        run_jobs(kernels, jobs);
        jobs.clear();
        tokens = 0;
      }
      jobs.push_back({&product->w, part_of(product->x, first, count),
                      part_of(product->out, first, count), tokens});
      tokens += count;
    }
  }
  run_jobs(kernels, jobs);
}

void multiply_untransposed(std::span<const PackedProduct* const> products) {
  if (products.empty()) return;
  const PackedMatrix& like = products[0]->w;
  const int64_t spans = ceil_div(like.columns, kSpan);
  const int64_t grain = grain_for(like.rows * std::min(kSpan, like.columns));
  parallel_for(std::ssize(products) * spans, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto& [w, x, out] = *products[i / spans];
      const int64_t column = i % spans * kSpan;
      for (int64_t first = 0; first < x.count; first += kFewTokens) {
        const int64_t tokens = std::min(kFewTokens, x.count - first);
        quantized_kernels().multiply_untransposed(w, column, std::min(kSpan, w.columns - column),
                                                  part_of(x, first, tokens),
                                                  part_of(out, first, tokens));
      }
    }
  });
}

/// Rows as a matrix for the dense product: themselves if evenly spaced, and otherwise a buffer.
class EvenRows {
 public:
  EvenRows(const FloatRows& rows, int64_t length)
      : rows_(rows), bytes_(length * size_of(rows.dtype)) {
    const auto gap = [&](int64_t i) { return rows.rows[i] - rows.rows[i - 1]; };
    stride_ = rows.count > 1 ? gap(1) : bytes_;
    for (int64_t i = 2; i < rows.count && !buffer_; ++i) {
      if (gap(i) != stride_) buffer_.emplace(rows.count * bytes_);
    }
    if (buffer_) stride_ = bytes_;
  }

  Matrix matrix() const {
    return {buffer_ ? buffer_->data() : rows_.rows[0], rows_.dtype, stride_ / size_of(rows_.dtype)};
  }
  void gather() const {
    for (int64_t i = 0; buffer_ && i < rows_.count; ++i)
      std::memcpy(buffer_->data() + i * bytes_, rows_.rows[i], bytes_);
  }
  void scatter() const {
    for (int64_t i = 0; buffer_ && i < rows_.count; ++i)
      std::memcpy(rows_.rows[i], buffer_->data() + i * bytes_, bytes_);
  }

 private:
  FloatRows rows_;
  int64_t bytes_, stride_;
  std::optional<Scratch<std::byte>> buffer_;
};

void multiply_densely(const PackedProduct& product, bool transpose, GemmRunner run) {
  const PackedMatrix& w = product.w;
  const BlockReader reader{[](const void* context, int64_t row, int64_t rows, int64_t column,
                              int64_t columns, float* destination, int64_t stride) {
                             quantized_kernels().decode(*static_cast<const PackedMatrix*>(context),
                                                        {nullptr, row, rows, column, columns,
                                                         reinterpret_cast<std::byte*>(destination),
                                                         stride, float32, false});
                           },
                           &w};
  const int64_t inner = transpose ? w.columns : w.rows;
  const int64_t outer = transpose ? w.rows : w.columns;
  const EvenRows x(product.x, inner);
  const EvenRows out(product.out, outer);
  const Matrix right = transpose ? Matrix::of(reader).transposed() : Matrix::of(reader);
  x.gather();
  run({product.x.count, outer, inner, x.matrix(), right, out.matrix()});
  out.scatter();
}

}  // namespace

void multiply_packed(std::span<const PackedProduct> products, bool transpose, bool int8) {
  if (products.empty()) return;
  const QuantizedKernels& kernels = quantized_kernels();
  const PackedMatrix& like = products[0].w;
  int8 = int8 && kernels.has_integer_codes(*like.format);
  const int64_t most_tokens = !transpose ? kMostUntransposedTokens
                              : int8     ? INT64_MAX
                                         : kMostExactTokens;
  std::vector<const PackedProduct*> direct, dense;
  int64_t dense_tokens = 0;
  for (const PackedProduct& product : products) {
    const bool is_dense = product.x.count > most_tokens;
    (is_dense ? dense : direct).push_back(&product);
    if (is_dense) dense_tokens += product.x.count;
  }
  if (transpose) {
    multiply_with(int8 ? kernels.int8 : kernels.exact, direct);
  } else {
    multiply_untransposed(direct);
  }
  if (dense.empty()) return;
  const int64_t work = dense_tokens / std::ssize(dense) * like.rows * like.columns;
  for_each_gemm(std::ssize(dense), work,
                [&](int64_t i, GemmRunner run) { multiply_densely(*dense[i], transpose, run); });
}

}  // namespace brazen::cpu
