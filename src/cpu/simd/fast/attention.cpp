#include "cpu/attention/attention_kernels.h"
#include "cpu/simd/base/math.h"
#include "cpu/simd/fast/widen_bytes.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

constexpr float kHidden = -kInfinity;

/// e^x for x <= 0, to about 2e-7, in two thirds of the time of `exp`. It keeps a NaN. Weights under
/// 2^-100 become zero: they cannot move a sum that holds a 1, and subnormal products are slow.
BRAZEN_INLINE F32 weight_of(F32 x) {
  constexpr float kFloor = -100;
  const F32 power = max(splat(kFloor), x * kLog2e);
#if BRAZEN_LANES == 16
  const F32 fraction = _mm512_reduce_ps(power, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
#else
  const F32 shifted = (power - 0.5F) + kRounder32;
  const F32 fraction = power - (shifted - kRounder32);
#endif
  // The minimax polynomial for 2^fraction on [0, 1] whose constant term is 1.
  const F32 sum = polynomial(fraction, 0.00186714588F, 0.00901699718F, 0.0557999387F, 0.240164444F,
                             0.693151295F, 1.0F);
#if BRAZEN_LANES == 16
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(power, splat(kFloor), _CMP_NEQ_UQ), sum, power);
#else
  const F32 factor = as<F32>((as<U32>(shifted) + 127U) << 23);
  return sum * as<F32>(as<I32>(factor) & (power != kFloor));
#endif
}

/// What to subtract from scores. While every key is hidden, that must not be -infinity.
BRAZEN_INLINE F32 shift_for(F32 largest) { return largest == kHidden ? F32{} : largest; }

/// A hidden key stays hidden even if its score is NaN.
BRAZEN_INLINE F32 biased(F32 scores, F32 bias, float fill) {
  return bias == kHidden ? splat(fill) : scores + bias;
}

template <class At>
BRAZEN_INLINE F32 bias_at(At at, const std::byte* row, Dtype dtype) {
  if (dtype != bool_) {
    return visit_float(dtype, [&]<class T>() BRAZEN_INLINE_LAMBDA {
      return at.get(reinterpret_cast<const T*>(row), kHidden);
    });
  }
  uint8_t flags[kLanes] = {};
  std::memcpy(flags, row + at.at, at.count);
  return widen_bytes(flags) != 0 ? F32{} : splat(kHidden);
}

/// The first key of [begin, end) whose bias `holds`, or else `end`. With kLast, one past the last
/// such key, or else `begin`.
template <bool kLast>
BRAZEN_INLINE int64_t find_key(const std::byte* row, Dtype dtype, int64_t begin, int64_t end,
                               auto holds) {
  while (begin < end) {
    const int64_t count = least(kLanes, end - begin), at = kLast ? end - count : begin;
    const I32 found = holds(count == kLanes ? bias_at(Cursor<false>{at, kLanes}, row, dtype)
                                            : bias_at(Cursor<true>{at, count}, row, dtype));
    if (any(found)) {
      for (int64_t i = 0; i < count; ++i) {
        if (found[kLast ? count - 1 - i : i] != 0) return kLast ? end - i : begin + i;
      }
    }
    kLast ? end -= count : begin += count;
  }
  return begin;
}

KeySpan find_span(const std::byte* row, Dtype dtype, int64_t keys, float negligible) {
  const auto is_seen = [=](F32 bias) BRAZEN_INLINE_LAMBDA { return ~(bias <= negligible); };
  const auto is_masked = [](F32 bias) BRAZEN_INLINE_LAMBDA { return bias != 0; };
  const int64_t begin = find_key<false>(row, dtype, 0, keys, is_seen);
  const int64_t unmasked_end = find_key<false>(row, dtype, begin, keys, is_masked);
  return {{begin, find_key<true>(row, dtype, unmasked_end, keys, is_seen)}, {begin, unmasked_end}};
}

void soft_cap(float* scores, int64_t rows, int64_t stride, int64_t width, float cap) {
  for (int64_t row = 0; row < rows; ++row, scores += stride) {
    for (int64_t at = 0; at < width; at += kLanes) {
      store(scores + at, tanh(load<F32>(scores + at)) * cap);
    }
  }
}

void hide_outside(float* scores, int64_t keys, int64_t width, const int32_t* begin,
                  const int32_t* end) {
  for (int64_t query = 0; query < width; query += kLanes) {
    const auto first = load<I32>(begin + query);
    const U32 count = as<U32>(load<I32>(end + query) - first);
    // Unsigned, so that a key before the first is far past the count.
    U32 distance = as<U32>(-first);
    for (int64_t key = 0; key < keys; ++key, distance += 1U) {
      float* row = scores + key * kPanelQueries + query;
      store(row, distance < count ? load<F32>(row) : splat(kHidden));
    }
  }
}

bool load_bias(const std::byte* const* rows, Dtype dtype, int64_t keys, int64_t width,
               float* bias) {
  I32 seen{};
  for (int64_t query = 0; query < width; query += kLanes) {
    for_each_vector(keys, [&](auto at) {
      F32 square[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        square[i] = bias_at(at, rows[least(query + i, width - 1)], dtype);
        seen |= square[i] != kHidden;
      }
      transpose_lanes(square);
      for (int i = 0; i < kLanes; ++i) store(bias + (at.at + i) * kPanelQueries + query, square[i]);
    });
  }
  return any(seen);
}

void add_bias(float* scores, const float* bias, int64_t keys, int64_t width, float fill) {
  for (int64_t row = 0; row < keys * kPanelQueries; row += kPanelQueries) {
    for (int64_t at = row; at < row + width; at += kLanes) {
      store(scores + at, biased(load<F32>(scores + at), load<F32>(bias + at), fill));
    }
  }
}

BRAZEN_INLINE void scale_column(float* values, int64_t rows, F32 factor) {
  for (int64_t row = 0; row < rows; ++row, values += kPanelQueries) {
    store(values, load<F32>(values) * factor);
  }
}

/// Replaces `count` vectors of scores with their weights, and gives the sum of those.
BRAZEN_INLINE F32 weigh_vectors(float* scores, int64_t count, int64_t stride, F32 shift) {
  F32 total{};
  for (int64_t i = 0; i < count; ++i, scores += stride) {
    const F32 weight = weight_of(load<F32>(scores) - shift);
    store(scores, weight);
    total += weight;
  }
  return total;
}

void weigh(float* scores, int64_t keys, int64_t width, SoftmaxState& state, float* sums,
           int64_t sum_rows) {
  for (int64_t query = 0; query < width; query += kLanes) {
    const auto before = load<F32>(state.largest + query);
    // The column is folded as a row whose vectors lie kPanelQueries apart. NaNs are passed over.
    const auto step = [&](F32 top, auto at) BRAZEN_INLINE_LAMBDA {
      return max(load<F32>(scores + query + at.at * (kPanelQueries / kLanes)), top);
    };
    const F32 largest = fold_row(keys * kLanes, before, step, max);
    const F32 shift = shift_for(largest);
    const F32 rescale = weight_of(before - shift);
    const F32 total = weigh_vectors(scores + query, keys, kPanelQueries, shift);
    store(state.largest + query, largest);
    store(state.total + query, fma(load<F32>(state.total + query), rescale, total));
    scale_column(sums + query, sum_rows, rescale);
  }
}

void normalize(float* values, int64_t rows, int64_t width, const SoftmaxState& state, float empty) {
  for (int64_t query = 0; query < width; query += kLanes) {
    const auto total = load<F32>(state.total + query);
    scale_column(values + query, rows, total == 0 ? splat(empty) : 1 / total);
  }
}

void softmax_backward(const float* probabilities, float* cotangents, int64_t keys, int64_t width,
                      float* means) {
  const int64_t end = keys * kPanelQueries;
  for (int64_t query = 0; query < width; query += kLanes) {
    F32 mean{};
    for (int64_t at = query; at < end; at += kPanelQueries) {
      mean = fma(load<F32>(probabilities + at), load<F32>(cotangents + at), mean);
    }
    for (int64_t at = query; at < end; at += kPanelQueries) {
      store(cotangents + at, load<F32>(probabilities + at) * (load<F32>(cotangents + at) - mean));
    }
    store(means + query, mean);
  }
}

void weigh_row(float* scores, int64_t keys, const std::byte* mask, MaskType type, int64_t begin,
               int64_t end, float& largest, float& total) {
  if (mask != nullptr) {
    for_each_vector(keys, [&](auto at) {
      store(scores + at.at,
            biased(load<F32>(scores + at.at), bias_at(at, mask, type.dtype), type.fill));
    });
  }
  const int64_t vectors = (keys + kLanes - 1) / kLanes;
  for (int64_t key = 0; key < begin; ++key) scores[key] = kHidden;
  for (int64_t key = end; key < vectors * kLanes; ++key) scores[key] = kHidden;
  largest = largest_of(scores, vectors * kLanes);
  total = sum_lanes(weigh_vectors(scores, vectors, kLanes, shift_for(splat(largest))));
}

}  // namespace

constinit const AttentionKernels attention_kernels{find_span, soft_cap,         hide_outside,
                                                   load_bias, add_bias,         weigh,
                                                   normalize, softmax_backward, weigh_row};

}  // namespace brazen::cpu::BRAZEN_ISA
