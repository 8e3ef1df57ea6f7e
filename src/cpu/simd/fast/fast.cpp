#include "cpu/fast_kernels.h"
#include "cpu/simd/base/math.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

template <class Step>
BRAZEN_INLINE float sum_row(int64_t length, Step step) {
  return sum_lanes(fold_row(length, F32{}, step, kAdd));
}

/// A row is normalised as (x * gain - mean) * scale.
struct Moments {
  /// Spare lanes give zero.
  template <class T, bool kPartial>
  [[gnu::always_inline]] F32 deviations(const T* x, Cursor<kPartial> at) const {
    return fma(at.get(x, mean / gain), splat(gain), splat(-mean));
  }

  float gain, mean = 0, scale = 0;
};

/// Gives the variance, and leaves the mean in `moments`.
template <class T>
BRAZEN_INLINE float measure(const Norm& norm, const T* x, Moments& moments) {
  const auto length = static_cast<float>(norm.length);
  if (norm.centered) {
    const auto add = [&](F32 sum, auto at) { return fma(at.get(x), splat(moments.gain), sum); };
    moments.mean = sum_row(norm.length, add) / length;
  }
  const auto add_square = [&](F32 sum, auto at) {
    const F32 deviation = moments.deviations(x, at);
    return fma(deviation, deviation, sum);
  };
  return sum_row(norm.length, add_square) / length;
}

template <class T>
Moments moments_of(const Norm& norm, const T* x) {
  Moments moments{1};
  const float total = measure(norm, x, moments) + norm.eps;
  if (total >= 0x1p-100F && total < kInfinity) [[likely]] {
    moments.scale = 1 / __builtin_sqrtf(total);
    return moments;
  }
  // The squares overflowed or vanished. A power of two brings any such row within range.
  const float gain = moments.gain = total < 1 ? 0x1p88F : 0x1p-88F;
  const float variance = measure(norm, x, moments);
  moments.scale = variance == 0 ? 1 / __builtin_sqrtf(norm.eps) / gain
                                : 1 / __builtin_sqrtf(variance + norm.eps * gain * gain);
  return moments;
}

void norm(const Norm& norm, const std::byte* input, std::byte* output) {
  visit_float(norm.dtype, [&]<class T>() {
    const auto* x = reinterpret_cast<const T*>(input);
    const auto* weight = reinterpret_cast<const T*>(norm.weight);
    const auto* bias = reinterpret_cast<const T*>(norm.bias);
    auto* out = reinterpret_cast<T*>(output);
    const Moments moments = moments_of(norm, x);
    for_each_vector(norm.length, [=](auto at) {
      F32 value = moments.deviations(x, at) * moments.scale;
      if (weight != nullptr) value *= at.get(weight);
      if (bias != nullptr) value += at.get(bias);
      at.put(out, value);
    });
  });
}

void norm_backward(const Norm& norm, const std::byte* input, const std::byte* cotangent,
                   std::byte* output) {
  visit_float(norm.dtype, [&]<class T>() {
    const auto* x = reinterpret_cast<const T*>(input);
    const auto* weight = reinterpret_cast<const T*>(norm.weight);
    const Moments moments = moments_of(norm, x);
    const auto normalized = [=](auto at) { return moments.deviations(x, at) * moments.scale; };
    const auto weighted = [=](auto at) {
      const F32 value = at.get(reinterpret_cast<const T*>(cotangent));
      return weight != nullptr ? value * at.get(weight) : value;
    };
    F32 along{};
    F32 total{};
    for_each_vector(norm.length, [&](auto at) {
      const F32 value = weighted(at);
      along = fma(value, normalized(at), along);
      total += value;
    });
    const auto length = static_cast<float>(norm.length);
    const float slope = sum_lanes(along) / length;
    const float shift = norm.centered ? sum_lanes(total) / length : 0;
    const float factor = moments.scale * moments.gain;
    for_each_vector(norm.length, [=](auto at) {
      at.put(reinterpret_cast<T*>(output),
             (weighted(at) - shift - normalized(at) * slope) * factor);
    });
  });
}

void turn_table(const double* rates, int64_t count, double position, float* cosines, float* sines) {
  using Floats = Vec<float, kLanes / 2>;
  // Whole turns are dropped in double precision, so late positions are as exact as early ones.
  for (int64_t i = 0; i < count; i += kLanes / 2) {
    const F64 turns = load<F64>(rates + i) * position;
    const F64 fraction = turns - ((turns + kRounder64) - kRounder64);
    store(sines + i, __builtin_convertvector(fraction, Floats));
  }
  for (int64_t i = 0; i < count; i += kLanes) {
    const F32 quarters = load<F32>(sines + i) * 4.0F;
    const F32 shifted = quarters + kRounder32;
    const F32 angle = (quarters - (shifted - kRounder32)) * 0x1.921fb6p0F;
    const F32 square = angle * angle;
    // For |angle| <= pi / 4, the next terms of the two series are under 2^-28.
    const F32 series = polynomial(square, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F);
    const Turn turn{as<U32>(shifted), series * angle, cosine_series(square)};
    store(cosines + i, turn.sine_after(1));
    store(sines + i, turn.sine_after(0));
  }
}

void rotate(const Rotation& rotation, int64_t rows, const std::byte* input, int64_t stride,
            std::byte* output) {
  visit_float(rotation.dtype, [&]<class T>() {
    const int64_t dims = rotation.dims;
    const int64_t half = dims / 2;
    for (int64_t row = 0; row < rows; ++row) {
      const T* x = reinterpret_cast<const T*>(input) + row * stride;
      T* out = reinterpret_cast<T*>(output) + row * rotation.width;
      const float* cosines = rotation.cosines + row * rotation.table_stride;
      const float* sines = rotation.sines + row * rotation.table_stride;
      if (rotation.traditional) {
        for_each_vector(dims, [=](auto at) {
          const F32 pairs = at.get(x);
          at.put(out, fma(pairs, load<F32>(cosines + at.at),
                          swap_lanes<1>(pairs) * load<F32>(sines + at.at)));
        });
      } else {
        for_each_vector(half, [=](auto at) {
          const F32 first = at.get(x);
          const F32 second = at.get(x + half);
          const auto cosine = load<F32>(cosines + at.at);
          const auto sine = load<F32>(sines + at.at);
          at.put(out, fma(first, cosine, -(second * sine)));
          at.put(out + half, fma(second, cosine, first * sine));
        });
      }
      if (dims < rotation.width) {
        std::memcpy(out + dims, x + dims, (rotation.width - dims) * sizeof(T));
      }
    }
  });
}

/// Sums exp(row - shift) and hands each vector of terms to `keep`. The shift is the row's largest
/// element, unless that is infinite.
template <class T, class Keep>
BRAZEN_INLINE float sum_exponentials(const T* row, int64_t length, float& shift, Keep keep) {
  const float largest = largest_of(row, length);
  shift = __builtin_isinf(largest) ? 0 : largest;
  return sum_row(length, [=](F32 sum, auto at) {
    // The next row arrives from memory while this one computes.
    prefetch(row + at.at, length * int64_t{sizeof(T)});
    const F32 terms = exp(at.get(row, -kInfinity) - shift);
    keep(at.at, terms);
    return sum + terms;
  });
}

float cross_entropy(Dtype dtype, const std::byte* input, int64_t length, int64_t target) {
  return visit_float(dtype, [&]<class T>() {
    const auto* row = reinterpret_cast<const T*>(input);
    float shift = 0;
    const float total = sum_exponentials(row, length, shift, [](int64_t, F32) {});
    return __builtin_logf(total) + (shift - widen_first(row + target, 1)[0]);
  });
}

void cross_entropy_backward(Dtype dtype, const std::byte* input, int64_t length, int64_t target,
                            float cotangent, float* scratch, std::byte* output) {
  visit_float(dtype, [&]<class T>() {
    float shift = 0;
    const float total =
        sum_exponentials(reinterpret_cast<const T*>(input), length, shift,
                         [=](int64_t at, F32 terms) { store(scratch + at, terms); });
    // As a whole vector, because a load cannot take its data from a narrower store just before.
    float* const own = scratch + target / kLanes * kLanes;
    const auto lane = static_cast<int32_t>(target % kLanes);
    store(own, load<F32>(own) - (lane_numbers() == lane ? splat(total) : F32{}));
    store_row(scratch, cotangent / total, length, reinterpret_cast<T*>(output), 1);
  });
}

}  // namespace

constinit const FastKernels fast_kernels{norm,   norm_backward, turn_table,
                                         rotate, cross_entropy, cross_entropy_backward};

}  // namespace brazen::cpu::BRAZEN_ISA
