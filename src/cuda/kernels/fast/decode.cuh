#pragma once

// Attention for few queries, at the speed of memory. A tile of rows has its keys split among
// blocks, and each block's among its warps. The block that finishes last merges the splits, always
// in the same order.

#include "cuda/kernels/fast/scores.cuh"
#include "cuda/kernels/scheduler/tiles.cuh"

namespace brazen::cuda {

/// Four columns of one row's result over some of its keys.
struct PartialResult {
  /// Merges `count` rows of kWidth sums and their SoftmaxRow, which lie `stride` floats apart.
  template <int kWidth, int kAtOnce, class Read>
  __forceinline__ void merge(const float* rows, int count, int stride, int column, float slope,
                             Read read) {
#pragma unroll 1
    for (; count > 0; count -= kAtOnce, rows += kAtOnce * stride) {
      float4 parts[kAtOnce];
      float2 states[kAtOnce];
      float largest = softmax.largest;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const float* row = rows + min(i, count - 1) * stride;
        parts[i] = read(reinterpret_cast<const float4*>(row + column));
        states[i] = read(reinterpret_cast<const float2*>(row + kWidth));
      }
#pragma unroll
      for (const float2 state : states) largest = fmaxf(largest, state.x);
      const float kept = quick_exp2((softmax.largest - largest) * slope);
      softmax = {largest, softmax.total * kept};
      scale(kept);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const float factor = i < count ? quick_exp2((states[i].x - largest) * slope) : 0;
        const auto part = bit_cast<Pack<float, 4>>(parts[i]);
        softmax.total += states[i].y * factor;
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[j] += part[j] * factor;
      }
    }
  }

  __forceinline__ void scale(float factor) {
#pragma unroll
    for (float& sum : sums.items) sum *= factor;
  }

  SoftmaxRow softmax;
  Pack<float, 4> sums = {};
};

__forceinline__ void store_softmax(float* destination, SoftmaxRow softmax) {
  store_pack(destination, Pack<float, 2>{softmax.largest, softmax.total});
}

/// The tiling is one warp's. Each warp has two stages of shared memory to itself.
template <class Tiles>
class FewQueries {
 public:
  __forceinline__ explicit FewQueries(const DecodeArgs& launch)
      : launch_(launch),
        args_(launch.attention),
        number_(blockIdx.x),
        first_row_(launch.row_tiles.split(number_) * kWarpRows),
        pair_(args_, number_),
        first_column_(blockIdx.y * kWidth),
        columns_(min(kWidth, args_.value_width - first_column_)),
        rows_(min(kWarpRows, args_.rows - first_row_)) {}

  /// Leaves each warp's partial result in its own memory.
  __forceinline__ void attend() const {
    using Unit = typename Tiles::Unit;
    const int warp = warp_in_block(), stride = blockDim.x / kWarp * kStep;
    const Sight sight = Sight::of_rows<Tiles>(args_, pair_, first_row_);
    const int begin = sight.begin + blockIdx.z * launch_.split_keys;
    const int first = begin + warp * kStep, end = min(sight.end, begin + launch_.split_keys);
    const auto masker = masker_of_rows<typename Tiles::Mask>(args_, pair_, first_row_);
    const typename Tiles::KeptKeys queries{shared_memory()};
    const typename Tiles::StepKeys keys{memory_of(warp)};
    const typename Tiles::StepValues values{keys[2].data};
    const T* key_head = pair_.head_of<T>(args_.k);
    const T* value_head = pair_.head_of<T>(args_.v) + first_column_;
    const int64_t key_stride = args_.k.strides.position, value_stride = args_.v.strides.position;
    const auto copy = [&](int stage, int key) {
      if (key < end) {
        keys[stage].template fill<kWarp>(key_head, key_stride, key, end, args_.key_width);
        values[stage].template fill<kWarp>(value_head, value_stride, key, end, columns_);
      }
      cp_async_commit();
    };

    // The kernels before this one leave the memory idle.
    const int lane = threadIdx.x % kWarp, early = first + lane / kStep * stride + lane % kStep;
    if (early < end) {
      prefetch_row<Tiles::kKeyWidth>(key_head + early * key_stride, args_.key_width);
      prefetch_row<kWidth>(value_head + early * value_stride, columns_);
    }
    // Rows past the last are left as they are: nothing that comes of them is kept.
    constexpr int kPack = Tiles::KeptKeys::kPack, kChunks = Tiles::KeptKeys::kChunks;
    await_inputs();
#pragma unroll 1
    for (int at = threadIdx.x; at < rows_ * kChunks; at += blockDim.x) {
      const int row = at / kChunks, chunk = at % kChunks;
      const T* query = Query(args_, pair_, first_row_ + row).row_of<T>(args_.q);
      cp_async(queries.data + queries.offset(row, chunk), query + chunk * kPack,
               chunk * kPack < args_.key_width);
    }
#pragma unroll 1
    for (int stage = 0; stage < 2; ++stage) copy(stage, first + stage * stride);
    cp_async_wait<1>();
    __syncthreads();

    RunningSoftmax softmax(Tiles::pending_scale(args_));
    Fragment<kWidth> sums = {};
#pragma unroll 1
    for (int key = first, stage = 0; key < end; key += stride, stage ^= 1) {
      Fragment<kStep> scores;
      Unit::dots(scores, queries, 0, keys[stage]);
      masker.apply(scores, args_.keys, sight, key, args_.scale);
      scale_rows(sums, softmax.weigh(scores));
      Unit::add_weighted(sums, typename Tiles::Weights(scores), values[stage]);
      __syncwarp();
      copy(stage, key + 2 * stride);
      cp_async_wait<1>();
      __syncwarp();
    }

#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const SoftmaxRow state = softmax.row(r);
      if (lane_row(r) >= rows_) continue;
      float* row = reinterpret_cast<float*>(keys.data) + lane_row(r) * kRowFloats;
      store_row(row, kWidth, sums, r, 1);
      if (lane_column() == 0) store_softmax(row + kWidth, state);
    }
    __syncthreads();
  }

  __forceinline__ void merge() const {
    const float slope = Tiles::pending_scale(args_) * kLog2E;
    const int tile = blockIdx.x * gridDim.y + blockIdx.y;
    const int split_floats = min(kWarpRows, args_.rows) * kRowFloats;
    float* splits = launch_.partials + tile * gridDim.z * split_floats;
    for_each_part([&](int row, int column) {
      PartialResult result;
      result.merge<kWidth, kMaxDecodeWarps>(
          reinterpret_cast<const float*>(memory_of(0)) + row * kRowFloats, blockDim.x / kWarp,
          kWarpBytes / sizeof(float), column, slope, [](const auto* from) { return *from; });
      if (gridDim.z == 1) return finish(result, row, column);
      float* own = splits + blockIdx.z * split_floats + row * kRowFloats;
      store_pack(own + column, result.sums);
      if (column == 0) store_softmax(own + kWidth, result.softmax);
    });
    if (gridDim.z == 1 || !is_last_split(tile, gridDim.z)) return;
    for_each_part([&](int row, int column) {
      PartialResult result;
      result.merge<kWidth, 16>(splits + row * kRowFloats, gridDim.z, split_floats, column, slope,
                               [](const auto* from) { return __ldcg(from); });
      finish(result, row, column);
    });
  }

 private:
  using T = typename Tiles::Element;
  static constexpr int kWidth = Tiles::kValueWidth, kStep = Tiles::kStep;
  static constexpr int kRowFloats = kWidth + kPartialExtra;
  static constexpr int kWarpBytes = 2 * (Tiles::StepKeys::kBytes + Tiles::StepValues::kBytes);
  static_assert(kWarpRows * kRowFloats * sizeof(float) <= kWarpBytes);

  static char* memory_of(int warp) {
    return shared_memory() + Tiles::KeptKeys::kBytes + warp * kWarpBytes;
  }

  template <int kMostColumns>
  __forceinline__ static void prefetch_row(const T* row, int columns) {
#pragma unroll
    for (int at = 0; at < kMostColumns; at += 128 / sizeof(T)) {
      if (at < columns) prefetch_line(row + at);
    }
  }

  template <class Visitor>
  __forceinline__ void for_each_part(Visitor visitor) const {
#pragma unroll 1
    for (int at = threadIdx.x * 4; at < rows_ * kWidth; at += blockDim.x * 4) {
      if (at % kWidth < columns_) visitor(at / kWidth, at % kWidth);
    }
  }

  __forceinline__ void finish(PartialResult& result, int row, int column) const {
    const Query query(args_, pair_, first_row_ + row);
    result.scale(result.softmax.normalizer<Tiles>(args_, query.head));
    store_narrowed(query.row_of<T>(args_.out) + first_column_ + column, result.sums);
  }

  const DecodeArgs& launch_;
  const AttentionArgs& args_;
  int number_;  ///< Of the pair.
  const int first_row_;
  const HeadPair pair_;
  const int first_column_, columns_, rows_;
};

template <class Tiles>
__global__ __launch_bounds__(kMaxDecodeWarps* kWarp) void attend_few(
    const __grid_constant__ DecodeArgs launch) {
  const FewQueries<Tiles> block(launch);
  block.attend();
  block.merge();
}

}  // namespace brazen::cuda
