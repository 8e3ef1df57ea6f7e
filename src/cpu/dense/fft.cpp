// Fourier transforms of any length. Short rows are transformed side by side, one in each lane. A
// long row becomes a matrix of short ones, and a length with a large prime factor a convolution.

#include "core/ops/fft.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <mutex>
#include <numbers>

#include "core/runtime/backend.h"
#include "cpu/convert.h"
#include "cpu/copy.h"
#include "cpu/dense/fft_kernels.h"
#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

/// What to do to each row, which lies along the last axis.
struct Transform {
  int64_t n;
  float scale = 1;
  /// The inverse is the forward transform between two conjugations.
  bool conjugate_input = false, conjugate_output = false;
  /// Factors for the result, which broadcast to it.
  const Tensor* twiddles = nullptr;
};

void transform(const Tensor& x, const Tensor& out, const Transform& how);

/// A table that depends on the length alone, kept for the next call.
Tensor cached(Tensor (*make)(int64_t), int64_t n) {
  // Enough for a few transforms of a million terms, and little beside the arrays of such a program.
  constexpr int64_t kMaxBytes = int64_t{64} << 20;
  struct Cache {
    std::mutex mutex;
    std::map<std::pair<uintptr_t, int64_t>, Tensor> tables;
    int64_t bytes = 0;
  };
  static Cache& cache = *new Cache;  // Never destroyed: another thread may outlive main.
  const std::pair key{reinterpret_cast<uintptr_t>(make), n};
  std::unique_lock lock(cache.mutex);
  if (const auto found = cache.tables.find(key); found != cache.tables.end()) return found->second;
  lock.unlock();
  Tensor table = make(n);
  if (table.nbytes() > kMaxBytes) return table;
  lock.lock();
  cache.bytes += table.nbytes();
  if (cache.bytes > kMaxBytes) {
    cache.tables.clear();
    cache.bytes = table.nbytes();
  }
  cache.tables.emplace(key, table);
  return table;
}

/// e^(-2 pi i power(k) / order) for each element k, computed in double precision.
template <class Power>
Tensor roots_of_unity(const Shape& shape, int64_t order, const Power& power) {
  Tensor table = Tensor::empty(shape, complex64);
  constexpr int64_t kSineCost = 32;
  parallel_for(table.size(), grain_for(kSineCost), [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) {
      const double turns = static_cast<double>(power(k)) / static_cast<double>(order);
      table.as<complex64_t>()[k] = std::polar(1.0, -2 * std::numbers::pi * turns);
    }
  });
  return table;
}

Tensor make_roots(int64_t n) {
  return roots_of_unity({n}, n, [](int64_t k) { return k; });
}

/// Hands out the rows of a tensor, a vector's worth at a time.
class RowCursor {
 public:
  RowCursor(const Tensor& tensor, int64_t first)
      : tensor_(tensor),
        position_({tensor.shape.data(), tensor.shape.size() - 1}, {tensor.strides.data()}, first) {}

  FftRows take(int64_t count) {
    const int64_t parts = tensor_.dtype == complex64 ? 2 : 1;
    FftRows rows{{}, count, tensor_.dim(-1), tensor_.stride(-1) * parts, parts == 2};
    for (int64_t i = 0; i < count; ++i, position_.next()) {
      rows.starts[i] = tensor_.as<float>() + position_.offset() * parts;
    }
    return rows;
  }

 private:
  const Tensor& tensor_;
  Odometer<1> position_;
};

/// Either side may be real, or a half spectrum.
void transform_in_lanes(const Tensor& x, const Tensor& out, const Transform& how) {
  const FftKernels& kernels = fft_kernels();
  const Tensor roots = cached(make_roots, how.n);
  const Tensor twiddles = how.twiddles != nullptr ? how.twiddles->broadcast_to(out.shape) : out;
  const int64_t rows = out.size() / out.dim(-1);
  const int64_t block_size = 2 * kernels.lanes * how.n;
  parallel_for(ceil_div(rows, kernels.lanes), grain_for(block_size),
               [&](int64_t begin, int64_t end) {
                 // The gap keeps the same term of both blocks out of one cache set.
                 const int64_t spacing = block_size + 2 * kMaxFftLanes * int64_t{5};
                 const Scratch<float> blocks(2 * spacing);
                 float* const first = blocks.data();
                 float* const second = first + spacing;
                 RowCursor from(x, begin * kernels.lanes);
                 RowCursor factors(twiddles, begin * kernels.lanes);
                 RowCursor to(out, begin * kernels.lanes);
                 for (int64_t block = begin; block < end; ++block) {
                   const int64_t count = std::min(kernels.lanes, rows - block * kernels.lanes);
                   kernels.load(from.take(count), how.n, how.conjugate_input, first);
                   float* result = kernels.transform(how.n, roots.as<float>(), first, second);
                   if (how.twiddles != nullptr) {
                     float* spare = result == first ? second : first;
                     kernels.load(factors.take(count), how.n, false, spare);
                     kernels.multiply(how.n, result, spare);
                   }
                   kernels.store(to.take(count), how.scale, how.conjugate_output, result);
                 }
               });
}

/// The largest factor of n that is at most its square root.
int64_t near_square_root(int64_t n) {
  auto factor = static_cast<int64_t>(std::sqrt(static_cast<double>(n)));
  while (n % factor != 0) --factor;
  return factor;
}

Tensor make_twiddles(int64_t n) {
  const int64_t height = near_square_root(n);
  return roots_of_unity({n / height, height}, n,
                        [&](int64_t k) { return (k / height) * (k % height); });
}

/// Reads each row as a matrix of that height, and gives its columns.
Tensor columns_of(const Tensor& rows, int64_t height) {
  const int64_t width = rows.dim(-1) / height;
  return rows.view(join(dims(rows.shape, 0, -1), {width, height}),
                   join(rows.strides, {width * rows.stride(-1)}));
}

/// The four-step algorithm: transform the columns, twiddle, and transform across them.
void transform_as_matrix(const Tensor& x, const Tensor& out, const Transform& how) {
  const int64_t height = near_square_root(how.n);
  const int64_t width = how.n / height;
  const Tensor columns = columns_of(x, height);
  const Tensor middle = Tensor::empty(columns.shape, complex64);
  const Tensor twiddles = cached(make_twiddles, how.n);
  transform_in_lanes(columns, middle, {height, 1, how.conjugate_input, false, &twiddles});
  transform_in_lanes(middle.with_axis_last(middle.ndim() - 2), columns_of(out, width),
                     {width, how.scale, false, how.conjugate_output});
}

/// The shortest cyclic convolution with fast passes that holds a linear one of n by n terms.
int64_t convolution_length(int64_t n) {
  int64_t best = INT64_MAX;
  for (const int64_t odd : {1, 3, 5, 9, 15}) {
    const auto power = std::bit_ceil(static_cast<uint64_t>(ceil_div(2 * n - 1, odd)));
    best = std::min(best, odd * static_cast<int64_t>(power));
  }
  return best;
}

/// e^(-pi i k^2 / n)
Tensor make_chirp(int64_t n) {
  return roots_of_unity({n}, 2 * n,
                        [&](int64_t k) { return static_cast<__int128>(k) * k % (n + n); });
}

Tensor make_chirp_spectrum(int64_t n) {
  const int64_t length = convolution_length(n);
  const Tensor chirp = cached(make_chirp, n);
  Tensor filter = Tensor::empty({length}, complex64);
  fill_zeros(filter);
  auto* terms = filter.as<complex64_t>();
  for (int64_t k = 0; k < n; ++k) {
    terms[k] = terms[(length - k) % length] = std::conj(chirp.as<complex64_t>()[k]);
  }
  transform(filter, filter, {length, 1 / static_cast<float>(length)});
  return filter;
}

/// Calls `body(from_row, to_row)` for each row of two complex tensors with the same leading axes.
template <class Body>
void for_each_row(const Tensor& from, const Tensor& to, const Body& body) {
  const Shape leading = dims(to.shape, 0, -1);
  parallel_for(product(leading), grain_for(4 * to.dim(-1)), [&](int64_t begin, int64_t end) {
    Odometer<2> row(leading, {from.strides.data(), to.strides.data()}, begin);
    for (int64_t i = begin; i < end; ++i, row.next()) {
      body(from.as<complex64_t>() + row.offset(0), to.as<complex64_t>() + row.offset(1));
    }
  });
}

/// Without the operator's slow recovery of infinities.
complex64_t times(complex64_t a, complex64_t b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

complex64_t conjugate_if(bool wanted, complex64_t value) {
  return wanted ? std::conj(value) : value;
}

/// Bluestein's algorithm: 2 j k = j^2 + k^2 - (k - j)^2 turns the transform into a convolution.
void transform_by_convolution(const Tensor& x, const Tensor& out, const Transform& how) {
  const int64_t length = convolution_length(how.n);
  const Tensor chirp_table = cached(make_chirp, how.n);
  const Tensor spectrum = cached(make_chirp_spectrum, how.n);
  const auto* chirp = chirp_table.as<complex64_t>();
  const Tensor work = Tensor::empty(join(dims(x.shape, 0, -1), {length}), complex64);
  for_each_row(x, work, [&, step = x.stride(-1)](const complex64_t* from, complex64_t* to) {
    for (int64_t k = 0; k < how.n; ++k) {
      to[k] = times(conjugate_if(how.conjugate_input, from[k * step]), chirp[k]);
    }
    std::fill(to + how.n, to + length, complex64_t{});
  });
  transform(work, work, {length});
  for_each_row(work, work, [&](const complex64_t* from, complex64_t* to) {
    for (int64_t k = 0; k < length; ++k) to[k] = times(from[k], spectrum.as<complex64_t>()[k]);
  });
  transform(work, work, {length, how.scale, true, true});
  for_each_row(work, out, [&, step = out.stride(-1)](const complex64_t* from, complex64_t* to) {
    for (int64_t k = 0; k < how.n; ++k) {
      to[k * step] = conjugate_if(how.conjugate_output, times(from[k], chirp[k]));
    }
  });
}

bool has_only_small_factors(int64_t n) {
  for (int64_t factor = 2; factor <= kMaxRadix && n > 1; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n == 1;
}

/// The rows as n complex terms each.
Tensor whole_rows(const Tensor& x, int64_t n) {
  const int64_t given = x.dim(-1);
  if (given == n) return x.dtype == complex64 ? x : converted(x, complex64);
  Tensor whole = Tensor::empty(join(dims(x.shape, 0, -1), {n}), complex64);
  for_each_row(x, whole, [&, step = x.stride(-1)](const complex64_t* from, complex64_t* to) {
    for (int64_t k = 0; k < given; ++k) to[k] = from[k * step];
    for (int64_t k = given; k < n; ++k) to[k] = std::conj(to[n - k]);
  });
  return whole;
}

/// `out` may be `x` itself.
void transform(const Tensor& x, const Tensor& out, const Transform& how) {
  // Two blocks of the longest rows fill half a megabyte of cache. A few rows would leave most lanes
  // idle, so they are split as soon as both sides of the matrix can fill a vector.
  constexpr int64_t kLongestInLanes = 2048;
  constexpr int64_t kFewRows = 4;
  const bool is_smooth = has_only_small_factors(how.n);
  const bool few = out.size() / out.dim(-1) <= kFewRows;
  if (is_smooth && how.n <= (few ? int64_t{kMaxFftLanes} * kMaxFftLanes : kLongestInLanes)) {
    return transform_in_lanes(x, out, how);
  }
  const auto algorithm = is_smooth ? transform_as_matrix : transform_by_convolution;
  const Tensor input = is_smooth && x.dim(-1) == how.n ? x : whole_rows(x, how.n);
  if (out.dim(-1) == how.n && (is_smooth || out.dtype == complex64)) {
    return algorithm(input, out, how);
  }
  const Tensor result = Tensor::empty(input.shape, complex64);
  algorithm(input, result, how);
  convert(result.view(out.shape, result.strides), out);
}

void fft_kernel(Task& task) {
  const auto params = task.params<op::FftParams>();
  const Tensor& input = task.input(0);
  const int axis = input.ndim() + static_cast<int>(params.axis);
  const Tensor& out = task.allocate();
  transform(input.with_axis_last(axis), out.with_axis_last(axis),
            {params.n, static_cast<float>(params.scale), params.is_inverse(), params.is_inverse()});
}

const RegisterKernel kFft(op::kFft, DeviceType::cpu, fft_kernel);

}  // namespace
}  // namespace brazen::cpu
