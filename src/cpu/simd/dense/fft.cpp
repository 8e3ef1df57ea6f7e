// Stockham's self-sorting FFT, with a row in each lane.

#include "cpu/dense/fft_kernels.h"
#include "cpu/simd/base/rows.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

struct Term {
  F32 re, im;
};

BRAZEN_INLINE Term operator+(Term a, Term b) { return {a.re + b.re, a.im + b.im}; }
BRAZEN_INLINE Term operator-(Term a, Term b) { return {a.re - b.re, a.im - b.im}; }
BRAZEN_INLINE Term operator*(Term a, Term b) {
  return {fma(a.re, b.re, -(a.im * b.im)), fma(a.re, b.im, a.im * b.re)};
}
BRAZEN_INLINE Term times_i(Term a) { return {-a.im, a.re}; }
BRAZEN_INLINE Term add_scaled(Term sum, Term a, float factor) {
  return {fma(a.re, splat(factor), sum.re), fma(a.im, splat(factor), sum.im)};
}

/// The transform of `radix` terms that lie `gap` apart. It hands term k to `put(k, value)`. Root k
/// of that order is `roots[2 * k * gap]`.
template <int kCapacity, class Put>
BRAZEN_INLINE void butterfly(int radix, const Term* x, int64_t gap, const float* roots, Put put) {
  if constexpr (kCapacity == 2) {
    put(0, x[0] + x[gap]);
    put(1, x[0] - x[gap]);
  } else if constexpr (kCapacity == 4) {
    const Term even_sum = x[0] + x[2 * gap];
    const Term even_difference = x[0] - x[2 * gap];
    const Term odd_sum = x[gap] + x[3 * gap];
    const Term odd_difference = times_i(x[gap] - x[3 * gap]);
    put(0, even_sum + odd_sum);
    put(1, even_difference - odd_difference);
    put(2, even_sum - odd_sum);
    put(3, even_difference + odd_difference);
  } else {
    // Terms j and radix - j share their cosines, and their sines differ only in sign.
    Term sums[kCapacity / 2 + 1];
    Term differences[kCapacity / 2 + 1];
    const Term first = x[0];
    Term total = first;
    for (int j = 1; j <= radix / 2; ++j) {
      sums[j] = x[j * gap] + x[(radix - j) * gap];
      differences[j] = x[j * gap] - x[(radix - j) * gap];
      total = total + sums[j];
    }
    put(0, total);
    for (int k = 1; k <= radix / 2; ++k) {
      Term even = first;
      Term odd{};
      for (int j = 1, power = k; j <= radix / 2; ++j) {
        even = add_scaled(even, sums[j], roots[2 * gap * power]);
        odd = add_scaled(odd, differences[j], roots[2 * gap * power + 1]);
        power += power + k < radix ? k : k - radix;
      }
      put(k, even + times_i(odd));
      put(radix - k, even - times_i(odd));
    }
  }
}

/// Splits each of `done` interleaved transforms into `radix` shorter ones.
template <int kCapacity>
void pass(int any_radix, int64_t n, int64_t done, const float* roots, const Term* x, Term* y) {
  const int radix = kCapacity == kMaxRadix ? any_radix : kCapacity;
  const int64_t gap = n / radix;
  for (int64_t start = 0; start < gap; start += done) {
    for (int64_t i = 0; i < done; ++i) {
      butterfly<kCapacity>(radix, x + start + i, gap, roots,
                           [&](int k, Term value) BRAZEN_INLINE_LAMBDA {
                             const float* root = roots + 2 * start * k;
                             if (k != 0 && start != 0)
                               value = value * Term{splat(root[0]), splat(root[1])};
                             y[start * radix + k * done + i] = value;
                           });
    }
  }
}

float* transform(int64_t n, const float* roots, float* block, float* spare) {
  constexpr decltype(&pass<2>) kSmallPasses[] = {pass<2>, pass<3>, pass<4>, pass<5>};
  for (int64_t done = 1; done < n;) {
    const int64_t rest = n / done;
    int radix = rest % 4 == 0 ? 4 : 2;
    while (rest % radix != 0) ++radix;
    (radix <= 5 ? kSmallPasses[radix - 2] : pass<kMaxRadix>)(radix, n, done, roots,
                                                             reinterpret_cast<Term*>(block),
                                                             reinterpret_cast<Term*>(spare));
    float* const written = spare;
    spare = block;
    block = written;
    done *= radix;
  }
  return block;
}

void multiply(int64_t n, float* block, const float* factors) {
  auto* terms = reinterpret_cast<Term*>(block);
  for (int64_t i = 0; i < n; ++i) terms[i] = terms[i] * reinterpret_cast<const Term*>(factors)[i];
}

/// Whether a term of all the rows is one run of complex numbers, as when they are columns.
bool lie_side_by_side(const FftRows& rows) {
  bool adjacent = rows.is_complex && rows.count == kLanes;
  for (int lane = 1; adjacent && lane < kLanes; ++lane) {
    adjacent = rows.starts[lane] == rows.starts[lane - 1] + 2;
  }
  return adjacent;
}

/// How many of a row's floats are dense, and fill whole squares for `transpose_lanes`.
int64_t floats_in_squares(const FftRows& rows) {
  const int64_t parts = rows.is_complex ? 2 : 1;
  return rows.step == parts && rows.count > 1 ? rows.length * parts / kLanes * kLanes : 0;
}

void load_given_terms(const FftRows& rows, Term* terms) {
  if (lie_side_by_side(rows)) {
    for (int64_t i = 0; i < rows.length; ++i) {
      const float* pairs = rows.starts[0] + i * rows.step;
      const auto [re, im] = deinterleave(widen(pairs), widen(pairs + kLanes));
      terms[i] = {re, im};
    }
    return;
  }
  const int64_t dense = floats_in_squares(rows);
  for (int64_t at = 0; at < dense; at += kLanes) {
    F32 square[kLanes];
    BRAZEN_UNROLL
    for (int i = 0; i < kLanes; ++i)
      square[i] = i < rows.count ? widen(rows.starts[i] + at) : F32{};
    transpose_lanes(square);
    if (rows.is_complex) {
      for (int i = 0; i < kLanes; i += 2) terms[(at + i) / 2] = {square[i], square[i + 1]};
    } else {
      for (int i = 0; i < kLanes; ++i) terms[at + i] = {square[i], F32{}};
    }
  }
  for (int64_t i = rows.is_complex ? dense / 2 : dense; i < rows.length; ++i) {
    terms[i] = Term{};
    for (int lane = 0; lane < rows.count; ++lane) {
      const float* element = rows.starts[lane] + i * rows.step;
      terms[i].re[lane] = element[0];
      if (rows.is_complex) terms[i].im[lane] = element[1];
    }
  }
}

void load_rows(const FftRows& rows, int64_t n, bool conjugate, float* block) {
  auto* terms = reinterpret_cast<Term*>(block);
  load_given_terms(rows, terms);
  for (int64_t i = 0; conjugate && i < rows.length; ++i) terms[i].im = -terms[i].im;
  for (int64_t i = rows.length; i < n; ++i) terms[i] = {terms[n - i].re, -terms[n - i].im};
}

void store_rows(const FftRows& rows, float scale, bool conjugate, const float* block) {
  const auto* terms = reinterpret_cast<const Term*>(block);
  const float imaginary_scale = conjugate ? -scale : scale;
  if (lie_side_by_side(rows)) {
    for (int64_t i = 0; i < rows.length; ++i) {
      const auto [low, high] = interleave(terms[i].re * scale, terms[i].im * imaginary_scale);
      store(rows.starts[0] + i * rows.step, low);
      store(rows.starts[0] + i * rows.step + kLanes, high);
    }
    return;
  }
  const int64_t dense = floats_in_squares(rows);
  for (int64_t at = 0; at < dense; at += kLanes) {
    F32 square[kLanes];
    BRAZEN_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      const Term& term = terms[rows.is_complex ? (at + i) / 2 : at + i];
      square[i] = rows.is_complex && i % 2 == 1 ? term.im * imaginary_scale : term.re * scale;
    }
    transpose_lanes(square);
    for (int i = 0; i < rows.count; ++i) store(rows.starts[i] + at, square[i]);
  }
  for (int64_t i = rows.is_complex ? dense / 2 : dense; i < rows.length; ++i) {
    for (int lane = 0; lane < rows.count; ++lane) {
      float* element = rows.starts[lane] + i * rows.step;
      element[0] = terms[i].re[lane] * scale;
      if (rows.is_complex) element[1] = terms[i].im[lane] * imaginary_scale;
    }
  }
}

}  // namespace

constinit const FftKernels fft_kernels{kLanes, load_rows, transform, multiply, store_rows};

}  // namespace brazen::cpu::BRAZEN_ISA
