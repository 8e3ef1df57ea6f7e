// Rounds activations to int8, and packs them as a decoder's codes come.

#include "cpu/simd/quant/int8.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

/// Puts bytes in a decoder's order.
class Reorderer {
 public:
  explicit Reorderer(const uint8_t (&order)[kOrderLength]) {
    for (int i = 0; i < kSize; ++i) {
      const int wanted = order[i % kOrderLength];
      const bool near = wanted / 16 == i % kOrderLength / 16;
      from_same_[i] = kPortable ? wanted : near ? wanted % 16 : 128;
      from_other_[i] = near ? 128 : wanted % 16;
    }
  }

  /// `count` is rounded up to a whole number of pairs of vectors.
  BRAZEN_INLINE void apply(int8_t* bytes, int64_t count) const {
    for (; count > 0; count -= kSize, bytes += kSize) {
      if constexpr (kPortable) {
        const auto before = load<Vec<int8_t, kSize>>(bytes);
        for (int i = 0; i < kSize; ++i) bytes[i] = before[from_same_[i]];
        continue;
      }
      const auto low = load<U32>(bytes), high = load<U32>(bytes + sizeof(U32));
      const auto put = [&](int at, U32 same, U32 other) BRAZEN_INLINE_LAMBDA {
        store(bytes + at, shuffle_bytes(same, load<U32>(from_same_ + at)) |
                              shuffle_bytes(other, load<U32>(from_other_ + at)));
      };
      put(0, low, shuffle(low, high, [](int i) { return i ^ 4; }));
      put(sizeof(U32), high, shuffle(high, low, [](int i) { return i ^ 4; }));
    }
  }

 private:
  static constexpr int kSize = 2 * sizeof(U32);
  // A byte shuffle stays within 16 bytes, so it takes one from those and one from their neighbours.
  uint8_t from_same_[kSize], from_other_[kSize];
};

/// Stores the low byte of each lane.
BRAZEN_INLINE void store_bytes(int8_t* destination, I32 values) {
#if BRAZEN_LANES == 16
  store(destination, _mm512_cvtepi32_epi8(native(values)));
#elif BRAZEN_LANES == 8
  const auto wide = native(values);
  const __m128i pairs =
      _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
  store(destination, _mm_cvtsi128_si64(_mm_packs_epi16(pairs, pairs)));
#else
  store(destination,
        __builtin_convertvector(__builtin_convertvector(values, Vec<int16_t>), Vec<int8_t>));
#endif
}

/// Up to kLanes steps of one token, rounded. There is a lane for each step.
template <int kStep>
struct RoundedSteps {
  static constexpr int kVectors = kStep / kLanes;

  /// The largest value of a step becomes `limit`.
  RoundedSteps(const float* values, int64_t steps, float limit) {
    I32 partial[kLanes];
    for (int64_t step = steps; step < kLanes; ++step) {
      partial[step] = I32{};
      std::memset(codes + step * kStep, 0, kStep);
    }
    for (int64_t step = 0; step < steps; ++step) {
      // As integers, magnitudes keep their order, and infinity and NaN come out on top.
      partial[step] = as<I32>(abs(load<F32>(values + step * kStep)));
      for (int i = kLanes; i < kStep; i += kLanes) {
        partial[step] = kLarger(partial[step], as<I32>(abs(load<F32>(values + step * kStep + i))));
      }
    }
    largest = fold_each(partial, kLarger);
    // The floor keeps the scale and its inverse normal, even for a step of zeros.
    const F32 range = max(as<F32>(largest), splat(0x1p-119F));
    const F32 inverses = limit / range;
    scales = largest >= 0x7f800000 ? splat(__builtin_nanf("")) : range / limit;

    for (int64_t step = 0; step < steps; ++step) {
      I32 sum{};
      for (int64_t i = step * kStep; i < (step + 1) * kStep; i += kLanes) {
        const F32 shifted = fma(load<F32>(values + i), splat(inverses[step]), splat(kRounder32));
        const auto rounded = as<I32>(as<U32>(shifted) - as<uint32_t>(kRounder32));
        store_bytes(codes + i, rounded);
        sum = add(sum, rounded);
      }
      partial[step] = sum;
    }
    sums = fold_each(partial, add);
  }

  /// Wraps, as the sums of a step that is not finite may.
  static constexpr auto add = [](I32 a, I32 b) { return as<I32>(as<U32>(a) + as<U32>(b)); };

  alignas(kCacheLine) int8_t codes[kLanes * kStep];
  I32 largest;  ///< The bits of each step's largest magnitude.
  F32 scales;
  I32 sums;
};

/// Finds the magnitude above which one token's values are outliers, from its steps' largest.
class OutlierThreshold {
 public:
  /// A step whose largest value is this many times the typical step's has 25 times its squared
  /// error. Normal values never get there, and about one step in thirty of SmolLM2-135M does.
  static constexpr float kRatio = 5;

  BRAZEN_INLINE void add(I32 largest) {
    // A float's bits are nearly its logarithm, so their mean gives the geometric mean.
    logarithms_ += to_float(as<U32>(largest));
    steps_ -= largest != 0;
    top_ = kLarger(largest, top_);
  }

  /// Infinity if there is no outlier, or if the token is not finite.
  float find() const {
    float logarithms = 0;
    for (int lane = 0; lane < kLanes; ++lane) logarithms += logarithms_[lane];
    const int32_t steps = fold(steps_, kAdd), top = fold(top_, kLarger);
    if (steps == 0 || top >= 0x7f800000) return kInfinity;
    const float threshold = kRatio * as<float>(static_cast<uint32_t>(logarithms / steps));
    return as<float>(top) > threshold ? threshold : kInfinity;
  }

 private:
  F32 logarithms_{};
  I32 steps_{}, top_{};  ///< Steps of zeros are not counted.
};

template <int kStep>
class Packer {
 public:
  Packer(const MatmulJob& job, int centre, Excess excess)
      : job_(job), centre_(centre), excess_(excess) {}

  void pack(int64_t token) const {
    OutlierThreshold threshold;
    for (int64_t column = 0; column < w_.columns; column += kBatch)
      threshold.add(round_batch(token, column, {}));
    lists_.set_count(token, 0);
    float above = threshold.find();
    if (above == kInfinity) return;
    // If there are too many, the largest matter most.
    while (!list_outliers(token, above)) above *= 2;
    for (std::span<const Outlier> left = lists_[token]; !left.empty();) {
      const int64_t column = left[0].code / kBatch * kBatch;
      size_t count = 1;
      while (count < left.size() && left[count].code < column + kBatch) ++count;
      round_batch(token, column, left.first(count));
      left = left.subspan(count);
    }
  }

 private:
  static constexpr int64_t kBatch = kLanes * kStep, kChunkSteps = kChunk / kStep;

  Int8Step<kStep>& step_at(int64_t token, uint64_t step) const {
    return steps_[(step / kChunkSteps * job_.x.count + token) * kChunkSteps + step % kChunkSteps];
  }

  /// Writes the steps of the batch at `column`, without its outliers. Returns their `largest`.
  I32 round_batch(int64_t token, int64_t column, std::span<const Outlier> outliers) const {
    const Coding& coding = unpacker_.coding;
    const int64_t steps = least(kLanes, (w_.columns - column) / kStep);
    alignas(kCacheLine) float values[kBatch];
    read_floats(job_.x, token, column, steps * kStep, values);
    for (const Outlier& outlier : outliers) values[unpacker_.position(outlier.code - column)] = 0;
    RoundedSteps<kStep> rounded(values, steps, limit_);
    if (coding.stream_bits != 8) reorderer_.apply(rounded.codes, steps * kStep);
    const uint32_t zero = coding.zero - centre_;
    U32 starts = as<uint32_t>(kRounder32) - zero * as<U32>(rounded.sums);
    if (excess_ != nullptr) starts -= excess_(rounded.codes);
    const F32 sums = to_float(as<U32>(rounded.sums));
    for (int64_t i = 0; i < steps; ++i) {
      Int8Step<kStep>& out = step_at(token, column / kStep + i);
      std::memcpy(out.codes, rounded.codes + i * kStep, kStep);
      out.start = starts[i];
      out.scale = rounded.scales[i];
      out.sum = sums[i];
    }
    return rounded.largest;
  }

  /// Lists a rounded token's values whose magnitude passes `above`, unless they do not fit.
  bool list_outliers(int64_t token, float above) const {
    Outlier* list = lists_[token].data();
    uint32_t count = 0;
    for (int64_t column = 0; column < w_.columns; column += kStep) {
      if (step_at(token, column / kStep).scale < above / limit_) continue;
      float values[kStep];
      read_floats(job_.x, token, column, kStep, values);
      for (int64_t code = column; code < column + kStep; ++code) {
        const float value = values[unpacker_.position(code) - column];
        if (__builtin_fabsf(value) <= above) continue;
        if (count == OutlierLists::capacity(w_)) return false;
        list[count++] = {static_cast<uint32_t>(code), value};
      }
    }
    lists_.set_count(token, count);
    return true;
  }

  const MatmulJob& job_;
  const int centre_;
  const Excess excess_;
  const PackedMatrix& w_ = *job_.w;
  const Unpacker& unpacker_ = unpacker_for(*w_.format);
  const Reorderer reorderer_{unpacker_.order};
  Int8Step<kStep>* const steps_ = reinterpret_cast<Int8Step<kStep>*>(job_.packed);
  const OutlierLists lists_{job_};
  const float limit_ = can_pair(unpacker_.coding) ? kLargestPairedActivation : INT8_MAX;
};

}  // namespace

void pack_int8(const MatmulJob& job, int64_t first, int64_t last, int centre, Excess excess) {
  visit_count<1, kLongestStep / 16>(unpacker_for(*job.w->format).coding.step / 16,
                                    [&]<int kSixteens>() {
                                      const Packer<16 * kSixteens> packer(job, centre, excess);
                                      for (int64_t token = first; token < last; ++token)
                                        packer.pack(token);
                                    });
}

}  // namespace brazen::cpu::BRAZEN_ISA
