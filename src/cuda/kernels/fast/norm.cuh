#pragma once

// RMS and layer norms. A team reads its row once and keeps it in registers, as far as they reach.

#include "cuda/kernels/fast/rows.cuh"

namespace brazen::cuda {

/// One of a thread's packs: the register that holds it, or kHeldPacks, and where it is in the row.
struct PackPlace {
  int slot;
  int64_t at;
};

template <int kWidth, class Visitor>
__forceinline__ void for_held_packs(int64_t length, Visitor visitor) {
#pragma unroll
  for (int slot = 0; slot < kHeldPacks; ++slot) {
    const int at = (slot * blockDim.x + threadIdx.x) * kWidth;
    if (at < length) visitor(PackPlace{slot, at});
  }
}

template <int kWidth, class Visitor>
__forceinline__ void for_packs(int64_t length, Visitor visitor) {
  for_held_packs<kWidth>(length, visitor);
#pragma unroll 1
  for (int64_t at = (kHeldPacks * blockDim.x + threadIdx.x) * kWidth; at < length;
       at += blockDim.x * kWidth) {
    visitor(PackPlace{kHeldPacks, at});
  }
}

template <class T, int kWidth>
class HeldRow {
 public:
  /// A null row is never read.
  __forceinline__ HeldRow(const void* row, int64_t length) : row_(static_cast<const T*>(row)) {
    for_held_packs<kWidth>(row != nullptr ? length : 0,
                           [&](PackPlace place) { held_[place.slot] = read(place.at); });
  }

  __forceinline__ Pack<float, kWidth> operator[](PackPlace place) const {
    const Word word = place.slot < kHeldPacks ? held_[place.slot] : read(place.at);
    return widen_pack(bit_cast<Pack<T, kWidth>>(word));
  }

  __forceinline__ void multiply(Pack<float, kWidth>& values, PackPlace place) const {
    if (row_ == nullptr) return;
    const Pack<float, kWidth> factors = (*this)[place];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] *= factors[i];
  }

 private:
  // Whole words, or the compiler would give each element a register.
  using Word = decltype(word_of_size<sizeof(T) * kWidth>());
  __forceinline__ Word read(int64_t at) const { return *reinterpret_cast<const Word*>(row_ + at); }

  const T* row_;
  Word held_[kHeldPacks];
};

/// A row less its mean, times the scale that gives it unit variance.
template <class T, int kWidth>
class NormalizedRow {
 public:
  __forceinline__ NormalizedRow(const NormArgs& args, const T* row, int64_t length)
      : x_(row, length) {
    const float total = measure(args, length) + args.eps;
    scale_ = rsqrtf(total);
    // Where the squares overflowed or vanished, a power of two brings the row within range. The
    // teams of a warp must take their sums together.
    const bool is_lost = !(total >= 0x1p-100F && total < kInfinity);
    if (!__any_sync(kAllLanes, is_lost)) [[likely]]
      return;
    if (is_lost) gain_ = total < 1 ? 0x1p88F : 0x1p-88F;
    mean_ = 0;
    const float variance = measure(args, length);
    scale_ = variance == 0 ? rsqrtf(args.eps) / gain_ : rsqrtf(variance + args.eps * gain_ * gain_);
  }

  __forceinline__ Pack<float, kWidth> operator[](PackPlace place) const {
    Pack<float, kWidth> values = x_[place];
#pragma unroll
    for (float& value : values.items) value = deviation(value) * scale_;
    return values;
  }
  float scale() const { return scale_ * gain_; }

 private:
  __forceinline__ float deviation(float value) const { return fmaf(value, gain_, -mean_); }

  /// Finds the mean, and gives the variance.
  __forceinline__ float measure(const NormArgs& args, int64_t length) {
    const float count = args.length;
    if (args.centered) mean_ = sum(length, [](float value) { return value; }) / count;
    return sum(length, [](float value) { return value * value; }) / count;
  }

  template <class Term>
  __forceinline__ float sum(int64_t length, Term term) const {
    float total = 0;
    for_packs<kWidth>(length, [&](PackPlace place) {
      const Pack<float, kWidth> values = x_[place];
      float part = 0;
#pragma unroll
      for (const float value : values.items) part += term(deviation(value));
      total += part;
    });
    return team_sum(total);
  }

  HeldRow<T, kWidth> x_;
  float gain_ = 1, mean_ = 0, scale_;
};

template <class T, int kWidth>
__global__ __launch_bounds__(kMaxRowThreads) void norm_rows(const __grid_constant__ NormArgs args) {
  const int64_t row = team_number(), length = row < args.rows ? args.length : 0;
  const T* source = args.x.row<T>(row);
  // In decoding, the weight is the one thing that is not in the cache.
  if (row == 0 && args.weight != nullptr) {
    for_held_packs<kWidth>(length, [&](PackPlace place) {
      prefetch_line(static_cast<const T*>(args.weight) + place.at);
    });
  }
  await_inputs();
  const HeldRow<T, kWidth> weight(args.weight, length);
  const NormalizedRow<T, kWidth> x(args, source, length);
  for_packs<kWidth>(length, [&](PackPlace place) {
    Pack<float, kWidth> values = x[place];
    weight.multiply(values, place);
    if (args.bias != nullptr) {
      const auto bias = load_pack<kWidth>(static_cast<const T*>(args.bias) + place.at);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] += widen(bias[i]);
    }
    store_narrowed(static_cast<T*>(args.out) + row * length + place.at, values);
  });
}

template <class T, int kWidth>
__global__ __launch_bounds__(kMaxRowThreads) void norm_rows_backward(
    const __grid_constant__ NormBackwardArgs both) {
  const NormArgs& args = both.norm;
  const int64_t row = team_number(), length = row < args.rows ? args.length : 0;
  await_inputs();
  const HeldRow<T, kWidth> weight(args.weight, length);
  const HeldRow<T, kWidth> cotangent(both.cotangent.row<T>(row), length);
  const NormalizedRow<T, kWidth> x(args, args.x.row<T>(row), length);
  const auto weighted = [&](PackPlace place) {
    Pack<float, kWidth> values = cotangent[place];
    weight.multiply(values, place);
    return values;
  };

  float along = 0, total = 0;
  for_packs<kWidth>(length, [&](PackPlace place) {
    const Pack<float, kWidth> values = weighted(place), normalized = x[place];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      along += values[i] * normalized[i];
      total += values[i];
    }
  });
  const float slope = team_sum(along) / args.length;
  const float shift = args.centered ? team_sum(total) / args.length : 0;
  for_packs<kWidth>(length, [&](PackPlace place) {
    Pack<float, kWidth> values = weighted(place), normalized = x[place];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      values[i] = (values[i] - shift - normalized[i] * slope) * x.scale();
    }
    store_narrowed(static_cast<T*>(args.out) + row * length + place.at, values);
  });
}

}  // namespace brazen::cuda
