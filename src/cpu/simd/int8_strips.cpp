// One token of int8 activations times the commonest formats, which is most of decoding. Rows are
// read a strip at a time, in the order of their addresses, and only the steps' terms are
// transposed. The result is that of the other int8 kernels, to the bit.

#include "cpu/simd/int8_streaming.h"

#if BRAZEN_LANES > 4
#include "cpu/simd/int8_outliers.h"
#include "cpu/simd/strip_decoders.h"
#endif

namespace brazen::cpu::BRAZEN_ISA {

#if BRAZEN_LANES > 4
namespace {

using Step = Int8Step<32>;

/// Longer rows would need too much of the stack.
constexpr int64_t kMostSteps = 1024;
constexpr int64_t kMostStrips = kMostSteps / kLanes;

/// In one stream, this many bytes ahead cover the latency of memory. On Zen 5, 4 KB is 5% slower.
constexpr int64_t kOneStreamDistance = 12 << 10;
/// The bytes of each strip's prefetching that wait until terms are added, so that memory never
/// rests.
constexpr int64_t kLeftForAdding = kLanes;

/// Each lane sums eight products.
template <int kLargest>
BRAZEN_INLINE U32 dot(const Halves& codes, const Halves& x) {
#if BRAZEN_LANES == 16
  return add_quad_products(add_quad_products(U32{}, codes.first, x.first), codes.second, x.second);
#else
  using Dot = QuadDot<kLargest>;
  const U32 first = Dot::add(U32{}, codes.first, x.first);
  if (Dot::kRun > 1) return Dot::flush(U32{}, Dot::add(first, codes.second, x.second));
  return Dot::flush(Dot::flush(U32{}, first), Dot::add(U32{}, codes.second, x.second));
#endif
}

/// In each piece, the sums of neighbouring lanes of `a`, and then of `b`. The lanes hold at most
/// 16 products.
template <int kLargest>
BRAZEN_INLINE U32 add_neighbours(U32 a, U32 b) {
  if constexpr (16 * kLargest * 127 > INT16_MAX) {
    const Halves words = alternate_words(a, b);
    return words.first + words.second;
  } else {
#if BRAZEN_LANES == 16
    const __m512i packed = _mm512_packs_epi32(as<__m512i>(a), as<__m512i>(b));
    return as<U32>(_mm512_madd_epi16(packed, as<__m512i>(Pairs{} + 1)));
#else
    const __m256i packed = _mm256_packs_epi32(as<__m256i>(a), as<__m256i>(b));
    return as<U32>(_mm256_madd_epi16(packed, as<__m256i>(Pairs{} + 1)));
#endif
  }
}

BRAZEN_INLINE F32 permute(F32 values, U32 lanes) {
#if BRAZEN_LANES == 16
  return _mm512_permutexvar_ps(as<__m512i>(lanes), values);
#else
  return _mm256_permutevar8x32_ps(values, as<__m256i>(lanes));
#endif
}

/// The activations that meet one strip.
struct StripActivations {
  Halves codes[kStripParts];
  U32 starts;
  F32 sums;
};

template <class Strip>
class StripProduct {
 public:
  StripProduct(const PackedMatrix& w, const Step* x)
      : x_(x), steps_(w.columns / 32), strips_((steps_ + kLanes - 1) / kLanes) {
    if constexpr (kHasArrays) {
      const int shift = __builtin_ctz(w.format->group_size / 32);
      groups_ = strip_steps() >> shift;
      scale_bytes_ = kLanes * sizeof(Scale) >> shift;
    }
    for (int64_t strip = 0; strip < strips_; ++strip) {
      const Step* steps = x + strip * kLanes;
      Step padded[kLanes];
      if (const int64_t left = steps_ - strip * kLanes; left < kLanes) {
        std::memset(padded, 0, sizeof(padded));
        steps = static_cast<const Step*>(std::memcpy(padded, steps, left * sizeof(Step)));
      }
      arrange(steps, activations_[strip]);
    }
  }

  /// Whole strips and vectors are read, so a row's last may reach into the next row.
  bool can_read(const MatrixLanes& lanes) const {
    if constexpr (kHasArrays) {
      const int64_t end = (strips_ - 1) * scale_bytes_ + kLanes * int64_t{sizeof(Scale)};
      if (end > least(lanes.scales.readable, lanes.biases.readable)) return false;
    }
    return strips_ * Strip::kBytes + Strip::kOverreach <= lanes.codes.readable;
  }

  /// One row after another, so that the processor's prefetcher sees a single stream.
  F32 sum_in_one_stream(const MatrixLanes& lanes) {
    const std::byte* next = lanes.codes.first + kOneStreamDistance;
    const int64_t strips = strips_, scale_bytes = scale_bytes_;
    for (int64_t row = 0; row < kLanes; ++row) {
      Place at = place(lanes, row, 0);
      const std::byte* start = next;
#pragma GCC unroll 1
      for (int64_t strip = 0; strip < strips; ++strip) {
        prefetch<3>(next, at, kOneStreamDistance / 8);
        terms_[strip][row] = terms_of(at, activations_[strip]);
        at = {at.codes + Strip::kBytes, at.scales + scale_bytes, at.biases + scale_bytes};
        next += Strip::kBytes - kLeftForAdding;
      }
      // A last strip that is partial has gone too far.
      next = start + lanes.codes.stride - strips * kLeftForAdding;
    }
    F32 total{};
    for (int64_t strip = 0; strip < strips; ++strip, next += kLanes * kLeftForAdding) {
      prefetch_one_stream(next, kLeftForAdding);
      total = add(total, terms_[strip], strip);
    }
    return total;
  }

  /// A strip of each row in turn.
  F32 sum_in_many_streams(const MatrixLanes& lanes) {
    F32 total{};
    for (int64_t strip = 0; strip < strips_; ++strip) {
#pragma GCC unroll 1
      for (int64_t row = 0; row < kLanes; ++row) {
        const Place at = place(lanes, row, strip);
        prefetch<2>(at.codes + kAhead, at, kPrefetchDistance / 2);
        terms_[0][row] = terms_of(at, activations_[strip]);
      }
      total = add(total, terms_[0], strip);
    }
    return total;
  }

 private:
  using Scale = typename Strip::Scale;
  static constexpr bool kHasArrays = !std::is_void_v<Scale>;
  static constexpr int64_t kAhead =
      Strip::kBytes > kPrefetchDistance ? Strip::kBytes : kPrefetchDistance;

  /// Where a strip is.
  struct Place {
    const std::byte *codes, *scales, *biases;
  };

  BRAZEN_INLINE Place place(const MatrixLanes& lanes, int64_t row, int64_t strip) const {
    return {lanes.codes.first + row * lanes.codes.stride + strip * Strip::kBytes,
            lanes.scales.first + row * lanes.scales.stride + strip * scale_bytes_,
            lanes.biases.first + row * lanes.biases.stride + strip * scale_bytes_};
  }

  static void arrange(const Step* steps, StripActivations& out) {
    for (int64_t part = 0; part < kStripParts; ++part) {
      const auto* bytes = reinterpret_cast<const std::byte*>(steps[part * kPartSteps].codes);
      out.codes[part] = Strip::activations(join_pieces(bytes, sizeof(Step)),
                                           join_pieces(bytes + kPiece, sizeof(Step)));
    }
    uint32_t starts[kLanes];
    float sums[kLanes];
    for (int step = 0; step < kLanes; ++step) {
      starts[lane_of_step(step)] = steps[step].start;
      sums[lane_of_step(step)] = steps[step].sum;
    }
    out.starts = load<U32>(starts);
    out.sums = load<F32>(sums);
  }

  template <int kLocality>
  BRAZEN_INLINE static void prefetch(const std::byte* codes, const Place& at,
                                     int64_t scales_ahead) {
    BRAZEN_UNROLL
    for (int line = 0; line < Strip::kBytes; line += kCacheLine)
      __builtin_prefetch(codes + line, 0, kLocality);
    if (!kHasArrays) return;
    __builtin_prefetch(at.scales + scales_ahead, 0, kLocality);
    __builtin_prefetch(at.biases + scales_ahead, 0, kLocality);
  }

  BRAZEN_INLINE Factors factors_of(const Place& at) const {
    if constexpr (kHasArrays) {
      F32 scales = permute(widen(reinterpret_cast<const Scale*>(at.scales)), groups_);
      if (sizeof(Scale) == 4) scales = as<F32>(as<U32>(scales) & ~3U);  // See int8_steps.h.
      return {scales, permute(widen(reinterpret_cast<const Scale*>(at.biases)), groups_)};
    } else {
      return Strip::factors(at.codes);
    }
  }

  BRAZEN_INLINE F32 terms_of(const Place& at, const StripActivations& x) const {
    U32 dots[kStripParts];
    BRAZEN_UNROLL
    for (int part = 0; part < kStripParts; ++part)
      dots[part] = dot<Strip::kLargest>(Strip::codes(at.codes, part), x.codes[part]);
    constexpr auto kAdd = add_neighbours<Strip::kLargest>;
    const U32 sums = kAdd(kAdd(dots[0], dots[1]), kAdd(dots[2], dots[3]));
    return step_term<Strip::kBiased>(sums + x.starts, factors_of(at), x.sums);
  }

  /// Adds the terms of one strip of each row to that row's lane.
  BRAZEN_INLINE F32 add(F32 total, F32 (&terms)[kLanes], int64_t strip) const {
    transpose_square(terms);
    const Step* x = x_ + strip * kLanes;
    const int64_t left = steps_ - strip * kLanes;
    BRAZEN_UNROLL
    for (int step = 0; step < kLanes; ++step) {
      if (step == left) break;
      total = fma(terms[lane_of_step(step)], splat(x[step].scale), total);
    }
    return total;
  }

  StripActivations activations_[kMostStrips];
  F32 terms_[kMostStrips][kLanes];
  U32 groups_{};  ///< Which of a strip's scales each lane takes.
  const Step* x_;
  int64_t steps_, strips_;
  int64_t scale_bytes_ = 0;  ///< For each strip.
};

template <class Strip>
void multiply_with(const PackedMatrix& w, int64_t first, int64_t last, const std::byte* arranged,
                   const FloatRows& out) {
  const bool one_stream = prefers_one_stream() && rows_adjoin(w);
  StripProduct<Strip> product(w, reinterpret_cast<const Step*>(arranged));
  const std::span<const Outlier> outliers = OutlierLists(w, arranged, 1)[0];
  const auto multiply = [&](MatrixLanes& lanes) {
    F32 total;
    if (product.can_read(lanes)) {
      total = one_stream ? product.sum_in_one_stream(lanes) : product.sum_in_many_streams(lanes);
    } else {
      lanes.shortens_scales = true;
      sum_rows_for_one (*w.format)(lanes, arranged, 1, &total);
    }
    if (!outliers.empty()) total += sum_outliers(lanes, outliers);
    lanes.store(total, out, 0);
  };
  if (!one_stream) return stream_rows(w, first, last, false, multiply);
  for (MatrixLanes lanes; first < last; first += kLanes) {
    lanes.point_at(w, first, least(kLanes, last - first));
    multiply(lanes);
  }
}

template <template <class> class Strip>
MultiplyRows for_scales(Dtype dtype) {
  if (dtype == bfloat16) return multiply_with<Strip<bfloat16_t>>;
  return dtype == float16 ? multiply_with<Strip<float16_t>> : multiply_with<Strip<float>>;
}

}  // namespace
#endif

MultiplyRows strip_kernel_for([[maybe_unused]] const PackedMatrix& w) {
#if BRAZEN_LANES > 4
  using enum quant::Encoding;
  const quant::Format& format = *w.format;
  // In a row shorter than a strip, most of the work would be wasted.
  if (w.columns < 32 * kLanes || w.columns > 32 * kMostSteps) return nullptr;
  if (format.encoding == affine && format.bits == 4) return for_scales<Affine4Strip>(w.scale_dtype);
  // In many streams, the rest are as fast without strips, or up to a tenth faster.
  if (!prefers_one_stream()) return nullptr;
  if (format.encoding == affine && format.bits == 8) return for_scales<Affine8Strip>(w.scale_dtype);
  if (format.encoding == q4_k) return multiply_with<Q4KStrip>;
  if (format.encoding == q4_0) return multiply_with<Q4Strip>;
  if (format.encoding == q8_0) return multiply_with<Q8Strip>;
#endif
  return nullptr;
}

}  // namespace brazen::cpu::BRAZEN_ISA
