#include "cpu/quant/launch.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "core/layout.h"
#include "core/memory/buffer.h"
#include "cpu/dense/gemm.h"
#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

static_assert(kReaderColumns % kChunk == 0);

/// Activations are packed this many bytes at a time, so that they are still in a cache when used.
constexpr int64_t kPackedBytes = int64_t{8} << 20;

/// Multiplications that repay a task: about ten microseconds' worth. Reading a weight from
/// memory takes as long as multiplying it by about four tokens.
constexpr int64_t kTaskWork = int64_t{1} << 20;
constexpr int64_t kTokensPerRead = 4;

/// At most kMaxTokens tokens of one product.
struct Job : MatmulJob {
  const MatmulKernel* kernel;
  int64_t first_token, first_byte;  ///< Among those of all the jobs that run together.
  bool is_packed;                   ///< Whether the job before it packs the same tokens, for both.
};

/// Tokens [first, first + count) of a product.
MatmulJob part_of(const MatmulChoice& choice, int64_t first, int64_t count) {
  const auto& [w, x, epilogue] = *choice.product;
  return {&w, x.part(first, count), epilogue.part(first, count), nullptr, choice.one_stream};
}

/// As for Q, K and V, or the experts that one token has chosen.
bool packs_alike(const Job& job, const MatmulKernel* kernel, const FloatRows& x) {
  return job.kernel == kernel &&
         std::equal(job.x.rows, job.x.rows + job.x.count, x.rows, x.rows + x.count);
}

/// A row of one job's weights.
struct Place {
  int64_t job, row;
};

/// Where each task starts, and the last one ends. Tasks take whole panels of `height` rows.
///
/// A task's first rows come from memory unprefetched, so tasks start large. They shrink as the
/// work runs out, so that the threads finish together.
SmallVector<Place, 64> cut_into_tasks(std::span<const Job> jobs, int64_t height) {
  // A busy expert's panels can be a hundred times the work of another's.
  const auto work_of = [](const Job& job) { return job.x.count + kTokensPerRead; };
  int64_t left = 0;
  for (const Job& job : jobs) left += ceil_div(job.w->rows, height) * work_of(job);
  // A small product gets tasks of one size, as many for each thread if it can keep them all busy.
  int64_t most_tasks = ceil_div(left * height * jobs[0].w->columns, kTaskWork);
  // Beyond one for each, they are twice as long, because each starts its stream of weights anew.
  if (most_tasks > thread_count())
    most_tasks = std::max<int64_t>(1, most_tasks / 2 / thread_count()) * thread_count();
  const int64_t least_work = ceil_div(left, most_tasks);
  const int64_t shares = int64_t{2} * thread_count();
  SmallVector<Place, 64> starts{{0, 0}};
  for (Place at{}; left > 0; starts.push_back(at)) {
    const int64_t goal = std::max<int64_t>(0, left - std::max(least_work, left / shares));
    while (left > goal) {
      const int64_t work = work_of(jobs[at.job]), rows = jobs[at.job].w->rows;
      const int64_t panels = std::min(ceil_div(rows - at.row, height), ceil_div(left - goal, work));
      left -= panels * work;
      at.row += panels * height;
      if (at.row >= rows) at = {at.job + 1, 0};
    }
  }
  return starts;
}

void run_jobs(std::span<Job> jobs, int64_t packed_bytes) {
  const PackedMatrix& like = *jobs[0].w;
  const int64_t tokens = jobs.back().first_token + jobs.back().x.count;
  const Scratch<std::byte> packed(packed_bytes);
  for (Job& job : jobs) job.packed = &packed[job.first_byte];

  parallel_for(tokens, grain_for(like.columns), [&](int64_t begin, int64_t end) {
    auto job = std::ranges::upper_bound(jobs, begin, {}, &Job::first_token) - 1;
    for (; job != jobs.end() && job->first_token < end; ++job) {
      if (job->is_packed) continue;
      job->kernel->pack(*job, std::max<int64_t>(begin - job->first_token, 0),
                        std::min(end - job->first_token, job->x.count));
    }
  });

  const int64_t height = tokens > kFewTokens * std::ssize(jobs) ? kPanelRows : kStreamRows;
  const auto starts = cut_into_tasks(jobs, height);
  parallel_tasks(std::ssize(starts) - 1, [&](int64_t task) {
    const Place end = starts[task + 1];
    const int64_t last_job = end.row > 0 ? end.job : end.job - 1;
    for (Place at = starts[task]; at.job <= last_job; at = {at.job + 1, 0}) {
      Job job = jobs[at.job];
      if (at.job < last_job) job.next = jobs[at.job + 1].w;
      job.kernel->multiply(job, at.row, at.job == end.job ? end.row : job.w->rows);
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
  const BlockReader reader{
      [](const void* context, int64_t row, int64_t rows, int64_t column, int64_t columns,
         float* destination, int64_t stride) {
        dequantizer().decode(*static_cast<const PackedMatrix*>(context),
                             {nullptr, row, rows, column, columns,
                              reinterpret_cast<std::byte*>(destination), stride, float32, false});
      },
      &w};
  const int64_t inner = transpose ? w.columns : w.rows;
  const int64_t outer = transpose ? w.rows : w.columns;
  const EvenRows x(product.x, inner);
  const EvenRows out(product.epilogue.out, outer);
  const Matrix right = transpose ? Matrix::of(reader).transposed() : Matrix::of(reader);
  x.gather();
  run({product.x.count, outer, inner, x.matrix(), right, out.matrix()});
  out.scatter();
}

}  // namespace

void launch_by_rows(std::span<const MatmulChoice> choices) {
  SmallVector<Job, 16> jobs;
  int64_t tokens = 0, bytes = 0;
  for (const MatmulChoice& choice : choices) {
    const int64_t token_bytes = choice.kernel->token_bytes(choice.product->w);
    const int64_t all = choice.product->x.count;
    const int64_t each = ceil_div(all, ceil_div(all, kMaxTokens));
    for (int64_t first = 0; first < all; first += each) {
      const int64_t count = std::min(each, all - first);
      if (tokens > 0 && bytes + count * token_bytes > kPackedBytes) {
        run_jobs(jobs, bytes);
        jobs.clear();
        tokens = bytes = 0;
      }
      const MatmulJob part = part_of(choice, first, count);
      const bool is_packed = !jobs.empty() && packs_alike(jobs.back(), choice.kernel, part.x);
      jobs.push_back(
          {part, choice.kernel, tokens, is_packed ? jobs.back().first_byte : bytes, is_packed});
      tokens += count;
      if (!is_packed) bytes += count * token_bytes;
    }
  }
  run_jobs(jobs, bytes);
}

void launch_by_columns(std::span<const MatmulChoice> choices) {
  const PackedMatrix& like = choices[0].product->w;
  const int64_t chunks = ceil_div(like.columns, kChunk);
  const int64_t grain = grain_for(like.rows * std::min(kChunk, like.columns));
  parallel_for(std::ssize(choices) * chunks, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const MatmulChoice& choice = choices[i / chunks];
      const int64_t column = i % chunks * kChunk, tokens = choice.product->x.count;
      for (int64_t first = 0; first < tokens; first += kFewTokens) {
        choice.kernel->multiply(part_of(choice, first, std::min(kFewTokens, tokens - first)),
                                column, std::min(column + kChunk, like.columns));
      }
    }
  });
}

void launch_dense(std::span<const MatmulChoice> choices) {
  const PackedMatrix& like = choices[0].product->w;
  int64_t tokens = 0;
  for (const MatmulChoice& choice : choices) tokens += choice.product->x.count;
  const int64_t work = tokens / std::ssize(choices) * like.rows * like.columns;
  for_each_gemm(std::ssize(choices), work, [&](int64_t i, GemmRunner run) {
    multiply_densely(*choices[i].product, choices[i].transpose, run);
  });
}

}  // namespace brazen::cpu
