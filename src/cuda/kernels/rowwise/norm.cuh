#pragma once

// RMS and layer norms. A row is read once, and kept in registers as far as they reach.

#include "cuda/kernels/ptx/copy.cuh"
#include "cuda/kernels/reduce/packs.cuh"
#include "cuda/kernels/rowwise/args.h"

namespace brazen::cuda {

/// One of a thread's packs: the register that holds it, or kHeldPacks, and where it is in the row.
struct PackPlace {
  int slot;
  int64_t at;
};

template <int kPack>
__forceinline__ PackLayout row_layout(int64_t length) {
  return PackLayout(int(threadIdx.x * kPack), blockDim.x * kPack,
                    int(min(length, int64_t{1} << 30)));
}

/// A thread keeps kHeld packs in registers. With kHeldPacks, it reads any more again when it needs
/// them. With fewer, there must be no more.
template <int kPack, int kHeld = kHeldPacks>
__forceinline__ void for_packs(int64_t length, auto visitor) {
  const PackLayout layout = row_layout<kPack>(length);
#pragma unroll
  for (int slot = 0; slot < kHeld; ++slot) {
    if (layout.count(slot) > 0) visitor(PackPlace{slot, layout.at(slot)});
  }
  if constexpr (kHeld < kHeldPacks) return;
#pragma unroll 1
  for (int64_t at = layout.at(kHeld); at < length; at += layout.gap)
    visitor(PackPlace{kHeldPacks, at});
}

/// A null row is never read.
template <class T, int kPack, int kHeld = kHeldPacks>
struct HeldRow {
  __forceinline__ HeldRow(const void* start, int64_t length) : row(static_cast<const T*>(start)) {
    held.load(row, 1, row_layout<kPack>(row ? length : 0));
  }

  __forceinline__ Pack<float, kPack> operator[](PackPlace place) const {
    return widen_pack(place.slot < kHeld ? held[place.slot] : load_pack<kPack>(row + place.at));
  }

  __forceinline__ Pack<float, kPack> times(Pack<float, kPack> values, PackPlace place) const {
    if (row == nullptr) return values;
    const Pack<float, kPack> factors = (*this)[place];
    return make_pack<kPack>([&](int i) { return values[i] * factors[i]; });
  }

  const T* row;
  Packs<T, kPack, kHeld> held;
};

/// A row less its mean, times the scale that gives it unit variance.
template <class T, int kPack, int kHeld = kHeldPacks>
class NormalizedRow {
 public:
  __forceinline__ NormalizedRow(const NormArgs& args, const T* row, int64_t length)
      : x_(row, length) {
    const float total = measure(args, length) + args.eps;
    scale_ = rsqrtf(total);
    // Where the squares overflowed or vanished, a power of two brings the row within range. The
    // rows of a warp must take their sums together.
    const bool is_lost = !(total >= 0x1p-100F && total < kInfinity);
    if (!__any_sync(kAllLanes, is_lost)) [[likely]]
      return;
    if (is_lost) gain_ = total < 1 ? 0x1p88F : 0x1p-88F;
    mean_ = 0;
    const float variance = measure(args, length);
    scale_ = variance == 0 ? rsqrtf(args.eps) / gain_ : rsqrtf(variance + args.eps * gain_ * gain_);
  }

  __forceinline__ float normalize(float value) const { return deviation(value) * scale_; }
  __forceinline__ Pack<float, kPack> operator[](PackPlace place) const {
    const Pack<float, kPack> values = x_[place];
    return make_pack<kPack>([&](int i) { return normalize(values[i]); });
  }
  float scale() const { return scale_ * gain_; }

 private:
  __forceinline__ float deviation(float value) const { return fmaf(value, gain_, -mean_); }

  /// Finds the mean, and gives the variance.
  __forceinline__ float measure(const NormArgs& args, int64_t length) {
    const auto mean_of = [&](auto term) {
      float total = 0;
      for_packs<kPack, kHeld>(length, [&](PackPlace place) {
        const Pack<float, kPack> values = x_[place];
        total += thread_reduce<kPack>([&](int i) { return term(deviation(values[i])); }, Plus{});
      });
      return block_sum(total) / args.x.length;
    };
    if (args.centered) mean_ = mean_of([](float value) { return value; });
    return mean_of([](float value) { return value * value; });
  }

  HeldRow<T, kPack, kHeld> x_;
  float gain_ = 1, mean_ = 0, scale_;
};

/// Calls `store(position, pack)` for the thread's packs of one row of the result.
template <int kPack, int kHeld = kHeldPacks, class T>
__forceinline__ void normalize_row(const NormArgs& args, const T* source, int64_t length,
                                   auto store) {
  const HeldRow<T, kPack, kHeld> weight(args.weight, length);
  const NormalizedRow<T, kPack, kHeld> x(args, source, length);
  for_packs<kPack, kHeld>(length, [&](PackPlace place) {
    Pack<float, kPack> values = weight.times(x[place], place);
    if (args.bias != nullptr) {
      const auto bias = load_pack<kPack>(static_cast<const T*>(args.bias) + place.at);
      values = make_pack<kPack>([&](int i) { return values[i] + widen(bias[i]); });
    }
    store(place.at, narrow_pack<T>(values));
  });
}

template <class T, int kPack>
__global__ __launch_bounds__(kMaxRowThreads) void norm(const __grid_constant__ NormArgs args) {
  const int64_t row = row_number(), length = row < args.x.count ? args.x.length : 0;
  const T* source = args.x.start<T>(row);
  // In decoding, the weight is the one thing that is not in the cache.
  for_packs<kPack>(row == 0 && args.weight != nullptr ? length : 0, [&](PackPlace place) {
    prefetch_line(static_cast<const T*>(args.weight) + place.at);
  });
  await_inputs();
  normalize_row<kPack>(args, source, length, [&](int64_t at, const Pack<T, kPack>& values) {
    store_pack(static_cast<T*>(args.out) + row * length + at, values);
  });
}

template <class T, int kPack>
__global__ __launch_bounds__(kMaxRowThreads) void norm_backward(
    const __grid_constant__ NormBackwardArgs args) {
  const int64_t row = row_number(), length = row < args.x.count ? args.x.length : 0;
  await_inputs();
  const HeldRow<T, kPack> weight(args.weight, length);
  const HeldRow<T, kPack> cotangent(args.cotangent.start<T>(row), length);
  const NormalizedRow<T, kPack> x(args, args.x.start<T>(row), length);

  float along = 0, total = 0;
  for_packs<kPack>(length, [&](PackPlace place) {
    const Pack<float, kPack> values = weight.times(cotangent[place], place), normalized = x[place];
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      along += values[i] * normalized[i];
      total += values[i];
    }
  });
  const float slope = block_sum(along) / args.x.length;
  const float shift = args.centered ? block_sum(total) / args.x.length : 0;
  for_packs<kPack>(length, [&](PackPlace place) {
    Pack<float, kPack> values = weight.times(cotangent[place], place), normalized = x[place];
    values = make_pack<kPack>(
        [&](int i) { return (values[i] - shift - normalized[i] * slope) * x.scale(); });
    store_pack(static_cast<T*>(args.out) + row * length + place.at, narrow_pack<T>(values));
  });
}

}  // namespace brazen::cuda
