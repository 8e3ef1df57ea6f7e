// One token of int8 activations times the commonest formats, which is most of decoding. Rows are
// not interleaved, but read a tile at a time, and only the steps' terms are transposed:
//
//   a row's tile   | step 0 | step 1 | ... |   codes . activations, then the weights' scales
//   terms[row]     | term 0 | term 1 | ... |   a lane for each step
//   transposed, and summed with the activations' scales: a lane for each row

#if BRAZEN_LANES > 4
#include "cpu/simd/quant/int8_gemv.h"
#include "cpu/simd/quant/rowwise_loaders.h"

namespace brazen::cpu::BRAZEN_LEVEL {
namespace {

using Step = Int8Step<32>;

/// Longer rows would need too much of the stack.
constexpr int64_t kMostSteps = 1024;
constexpr int64_t kMostTiles = kMostSteps / kLanes;

/// The bytes of each tile's prefetching that wait until terms are added, so that memory never
/// rests.
constexpr int64_t kLeftForAdding = kLanes;

/// Each lane sums eight products.
template <class Dot>
BRAZEN_INLINE U32 dot(const Pair<U32>& codes, const Pair<U32>& x) {
  const U32 first = Dot::add(U32{}, codes.first, x.first);
  if (Dot::kDepth > 1) return Dot::widen(Dot::add(first, codes.second, x.second));
  return Dot::widen(first) + Dot::widen(Dot::add(U32{}, codes.second, x.second));
}

/// In each segment, the sums of neighbouring lanes of `a`, and then of `b`. The codes that
/// went into a lane add up to kCodes at most.
template <int kCodes>
BRAZEN_INLINE U32 add_neighbours(U32 a, U32 b) {
  if constexpr (kCodes * 127 > INT16_MAX) {
    const Pair<U32> words = alternate_words(a, b);
    return words.first + words.second;
  } else {
    const auto shorts = BRAZEN_AVX(packs_epi32)(native(a), native(b));
    return as<U32>(BRAZEN_AVX(madd_epi16)(shorts, native(Shorts{} + 1)));
  }
}

BRAZEN_INLINE F32 permute(F32 values, U32 lanes) {
#if BRAZEN_LANES == 16
  return _mm512_permutexvar_ps(native(lanes), values);
#else
  return _mm256_permutevar8x32_ps(values, native(lanes));
#endif
}

/// The activations that meet one tile.
struct TileActivations {
  Pair<U32> codes[kTileParts];
  U32 starts;
  F32 sums;
};

template <class Loader>
class TileProduct {
 public:
  /// For rows that end at `last`.
  TileProduct(const MatmulJob& job, int64_t last)
      : x_(reinterpret_cast<const Step*>(job.packed)),
        steps_(job.w->columns / 32),
        tiles_((steps_ + kLanes - 1) / kLanes),
        end_(address(job.w->codes.data, last * job.w->codes.stride)) {
    if (job.next != nullptr) past_end_ = kOneStreamDistance + (job.next->codes.data - end_);
    if constexpr (kHasArrays) {
      const int shift = __builtin_ctz(job.w->format->group_size / 32);
      groups_ = tile_steps() >> shift;
      scale_bytes_ = kLanes * sizeof(Scale) >> shift;
    }
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      const Step* steps = x_ + tile * kLanes;
      Step padded[kLanes];
      if (const int64_t left = steps_ - tile * kLanes; left < kLanes) {
        std::memset(padded, 0, sizeof(padded));
        steps = static_cast<const Step*>(std::memcpy(padded, steps, left * sizeof(Step)));
      }
      pack(steps, activations_[tile]);
    }
  }

  /// Whole tiles and vectors are read, so a row's last may reach into the next row.
  bool can_read(const RowGroup& rows) const {
    if constexpr (kHasArrays) {
      const int64_t end =
          (tiles_ - 1) * scale_bytes_ + kLarger(kLanes * int{sizeof(Scale)}, kSegment);
      if (end > rows.scales.readable || (kCoding.biased && end > rows.biases.readable))
        return false;
    }
    return tiles_ * Loader::kBytes + Loader::kOverreach <= rows.codes.readable;
  }

  /// One row after another, so that the processor's prefetcher sees a single stream.
  F32 sum_in_one_stream(const RowGroup& rows) {
    const std::byte* paced =
        rows.codes.first;  // It falls behind the reads by what is left for adding.
    const int64_t tiles = tiles_, scale_bytes = scale_bytes_;
    for (int64_t row = 0; row < kLanes; ++row) {
      Place at = place(rows, row, 0);
      const std::byte* next = ahead_of(paced);
#pragma GCC unroll 1
      for (int64_t tile = 0; tile < tiles; ++tile) {
        prefetch_tile<kL1>(next, at, kScalesDistance);
        terms_[tile][row] = terms_of(at, activations_[tile]);
        at = {at.codes + Loader::kBytes, address(at.scales, scale_bytes),
              address(at.biases, scale_bytes)};
        next += Loader::kBytes - kLeftForAdding;
      }
      paced += rows.codes.stride - tiles * kLeftForAdding;
    }
    F32 total{};
    for (int64_t tile = 0; tile < tiles; ++tile, paced += kLanes * kLeftForAdding) {
      prefetch_bytes<kL1>(ahead_of(paced), kLanes * kLeftForAdding);
      total = add(total, terms_[tile], tile);
    }
    return total;
  }

  static void prefetch_first_scales(const PackedMatrix& w) {
    if (kHasArrays) prefetch_bytes<kL1>(w.scales.data, kScalesDistance);
    if (kHasArrays && kCoding.biased) prefetch_bytes<kL1>(w.biases.data, kScalesDistance);
  }

  /// A tile of each row in turn.
  F32 sum_in_many_streams(const RowGroup& rows) {
    F32 total{};
    for (int64_t tile = 0; tile < tiles_; ++tile) {
#pragma GCC unroll 1
      for (int64_t row = 0; row < kLanes; ++row) {
        const Place at = place(rows, row, tile);
        prefetch_tile<kL2>(at.codes + kAhead, at, kPrefetchDistance / 2);
        terms_[0][row] = terms_of(at, activations_[tile]);
      }
      total = add(total, terms_[0], tile);
    }
    return total;
  }

 private:
  using Scale = typename Loader::Scale;
  static constexpr Coding kCoding = Loader::Decoder::kCoding;
  static constexpr bool kHasArrays = !std::is_void_v<Scale>;
  /// In one stream, this many bytes ahead cover the latency of memory. On Zen 5 the shorter
  /// distance gains a few percent in this one case, and loses up to a tenth in the others.
  static constexpr int64_t kOneStreamDistance =
      (kLanes == 16 && std::is_same_v<typename Loader::Decoder, Stream<4, 32>> ? 8 : 12) << 10;
  static constexpr int64_t kScalesDistance = kOneStreamDistance / 8;
  static constexpr int64_t kAhead =
      Loader::kBytes > kPrefetchDistance ? Loader::kBytes : kPrefetchDistance;

  /// Where a tile is.
  struct Place {
    const std::byte *codes, *scales, *biases;
  };

  BRAZEN_INLINE Place place(const RowGroup& rows, int64_t row, int64_t tile) const {
    return {rows.codes.first + row * rows.codes.stride + tile * Loader::kBytes,
            rows.scales.first + row * rows.scales.stride + tile * scale_bytes_,
            address(rows.biases.first, row * rows.biases.stride + tile * scale_bytes_)};
  }

  /// What one stream prefetches. The rows after `end_` are another thread's or another expert's, so
  /// it goes on into the next matrix, or else nowhere.
  BRAZEN_INLINE const std::byte* ahead_of(const std::byte* codes) const {
    const std::byte* ahead = address(codes, kOneStreamDistance);
    return ahead < end_ ? ahead : address(codes, past_end_);
  }

  static void pack(const Step* steps, TileActivations& out) {
    for (int64_t part = 0; part < kTileParts; ++part) {
      const auto* bytes = reinterpret_cast<const std::byte*>(steps[part * kPartSteps].codes);
      out.codes[part] = Loader::activations(load_segments(bytes, sizeof(Step)),
                                            load_segments(bytes + kSegment, sizeof(Step)));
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

  template <int kCache>
  BRAZEN_INLINE static void prefetch_tile(const std::byte* codes, const Place& at,
                                          int64_t scales_ahead) {
    prefetch_bytes<kCache>(codes, Loader::kBytes);
    if (!kHasArrays) return;
    prefetch<kCache>(at.scales, scales_ahead);
    if (kCoding.biased) prefetch<kCache>(at.biases, scales_ahead);
  }

  BRAZEN_INLINE ScaleBias scale_bias_of(const Place& at) const {
    if constexpr (std::is_same_v<Scale, uint8_t>) {
      const U32 codes = shuffle_bytes(broadcast_segment(at.scales), groups_);
      return {e8m0_of(codes, 0) * Loader::Decoder::kScaleFactor, F32{}};
    } else if constexpr (kHasArrays) {
      F32 scales = permute(widen(reinterpret_cast<const Scale*>(at.scales)), groups_);
      if (sizeof(Scale) == 4) scales = as<F32>(as<U32>(scales) & ~3U);  // See `step_term`.
      return {scales, permute(widen(reinterpret_cast<const Scale*>(at.biases)), groups_)};
    } else {
      return Loader::scale_bias(at.codes);
    }
  }

  BRAZEN_INLINE F32 terms_of(const Place& at, const TileActivations& x) const {
    U32 dots[kTileParts];
    BRAZEN_UNROLL
    for (int part = 0; part < kTileParts; ++part)
      dots[part] =
          dot<DotFor<typename Loader::Decoder>>(Loader::codes(at.codes, part), x.codes[part]);
    constexpr auto kSum = add_neighbours<8 * kCoding.largest>;
    const U32 sums =
        add_neighbours<16 * kCoding.largest>(kSum(dots[0], dots[1]), kSum(dots[2], dots[3]));
    return step_term<kCoding.biased>(sums + x.starts, scale_bias_of(at), x.sums);
  }

  /// Adds the terms of one tile of each row to that row's lane.
  BRAZEN_INLINE F32 add(F32 total, const F32 (&rows)[kLanes], int64_t tile) const {
    F32 terms[kLanes];
    for (int row = 0; row < kLanes; ++row) terms[row] = rows[row];
    transpose_lanes(terms);
    const Step* x = x_ + tile * kLanes;
    const int64_t left = steps_ - tile * kLanes;
    BRAZEN_UNROLL
    for (int step = 0; step < kLanes; ++step) {
      if (step == left) break;
      total = fma(terms[lane_of_step(step)], splat(x[step].scale), total);
    }
    return total;
  }

  TileActivations activations_[kMostTiles];
  F32 terms_[kMostTiles][kLanes];
  U32 groups_{};  ///< Which of a tile's scales each lane takes.
  const Step* x_;
  int64_t steps_, tiles_;
  const std::byte* end_;
  int64_t past_end_ = 0;
  int64_t scale_bytes_ = 0;  ///< For each tile.
};

template <class Loader>
void multiply_with(const MatmulJob& job, int64_t first, int64_t last) {
  TileProduct<Loader> product(job, last);
  const GemvEnding ending(job);
  RowGroup rows{job.w, true};
  const auto multiply = [&] {
    F32 total;
    if (product.can_read(rows)) {
      total = job.one_stream ? product.sum_in_one_stream(rows) : product.sum_in_many_streams(rows);
    } else {
      sum_rows_for(job)(rows, job.packed, 1, &total);
    }
    ending.run(rows, &total);
  };
  if (!job.one_stream) return stream_rows(rows, first, last, false, multiply);
  for (; first < last; first += kLanes) {
    if (job.next != nullptr && first + kLanes >= last) product.prefetch_first_scales(*job.next);
    rows.point_at(first, least(kLanes, last - first));
    multiply();
  }
}

/// Null if the format has no loader.
decltype(MatmulKernel::multiply) multiply_for(const PackedMatrix& w) {
  using enum quant::Encoding;
  const quant::Format& format = *w.format;
  if (format.encoding == q4_k) return multiply_with<Q4KLoader>;
  if (format.encoding == q4_0) return multiply_with<SmallBlockLoader<quant::BlockQ4_0>>;
  if (format.encoding == q8_0) return multiply_with<SmallBlockLoader<quant::BlockQ8_0>>;
  if (format.encoding == mxfp4) return multiply_with<StreamLoader<Fp4<32>, uint8_t>>;
  if (format.encoding != affine || format.bits % 4 != 0) return nullptr;
  return visit_float(w.scale_dtype, [&]<class T>() {
    return format.bits == 4 ? multiply_with<StreamLoader<Stream<4, 32>, T>>
                            : multiply_with<StreamLoader<Stream<8, 32>, T>>;
  });
}

bool supports(const PackedMatrix& w, int64_t tokens) {
  // In a row shorter than a tile, most of the work would be wasted.
  return tokens == 1 && w.columns >= 32 * kLanes && w.columns <= 32 * kMostSteps &&
         multiply_for(w) != nullptr;
}

void multiply(const MatmulJob& job, int64_t first, int64_t last) {
  const auto with_loader = multiply_for(*job.w);
  with_loader(job, first, last);
}

}  // namespace

constinit const MatmulKernel int8_gemv_rowwise{supports, OutlierLists::token_bytes, pack_for_dot,
                                               multiply};

}  // namespace brazen::cpu::BRAZEN_LEVEL
#endif
