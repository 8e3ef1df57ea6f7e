// Loops that fold, scan and search a block.

#include "cpu/reduce/combine.h"

#include "core/scalar/math.h"
#include "cpu/simd/base/rows.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

using op::Combine;

/// The processor's own prefetcher stops at the end of each page.
constexpr int kPrefetchBytes = 4096;

template <class T>
constexpr int kWidth = kLanes * 4 / sizeof(T);

/// Combines scalars, or vectors of any width. Sums and products of integers use unsigned types.
template <Combine kCombine>
struct Combiner {
  template <class V>
  [[gnu::always_inline]] V operator()(V a, V b) const {
    constexpr bool kComplex = std::is_same_v<V, complex64_t>;
    if constexpr (kCombine == Combine::sum) {
      return a + b;
    } else if constexpr (kCombine == Combine::logsumexp) {
      return scalar::log_add_exp(a, b);
    } else if constexpr (kCombine == Combine::prod) {
      if constexpr (kComplex) return scalar::times(a, b);
      return a * b;
    } else if constexpr (kComplex) {
      return kCombine == Combine::max ? scalar::larger(a, b) : scalar::smaller(a, b);
    } else {
      const V chosen = kCombine == Combine::max ? (a > b ? a : b) : (a < b ? a : b);
      return a == a ? chosen : a;  // NOLINT(misc-redundant-expression)
    }
  }
};

template <Combine kCombine, class T>
constexpr bool kVectorised = kCombine != Combine::logsumexp && !std::is_same_v<T, complex64_t>;

template <Combine kCombine, class T>
void fold_block(void* total, const void* values, int64_t count) {
  constexpr Combiner<kCombine> combine;
  const T* x = static_cast<const T*>(values);
  T result = load<T>(total);
  int64_t i = 0;
  if constexpr (kVectorised<kCombine, T>) {
    constexpr int kN = kWidth<T>;
    using V = Vec<T, kN>;
    if (count >= kN) {
      V lanes = load<V>(x);
      // Combining four vectors among themselves first keeps the chain of latencies short.
      for (i = kN; i + 4 * kN <= count; i += 4 * kN) {
        prefetch_bytes(address(x + i, kPrefetchBytes), 4 * sizeof(V));
        const V low = combine(load<V>(x + i), load<V>(x + i + kN));
        const V high = combine(load<V>(x + i + 2 * kN), load<V>(x + i + 3 * kN));
        lanes = combine(lanes, combine(low, high));
      }
      for (; i + kN <= count; i += kN) lanes = combine(lanes, load<V>(x + i));
      if constexpr (kCombine == Combine::max || kCombine == Combine::min) {
        // Meeting a value twice does no harm, and the scalar loop's branches are unpredictable.
        lanes = combine(lanes, load<V>(x + count - kN));
        i = count;
      }
      result = combine(result, fold(lanes, combine));
    }
  } else {
    // Short runs keep the rounding error of a sum as small as the vector lanes do.
    constexpr int kRun = 32;
    for (; i + kRun <= count; i += kRun) {
      T run = x[i];
      for (int j = 1; j < kRun; ++j) run = combine(run, x[i + j]);
      result = combine(result, run);
    }
  }
  for (; i < count; ++i) result = combine(result, x[i]);
  store(total, result);
}

/// The running results of a vector's lanes, by combining with ever further neighbours.
template <Combine kCombine, int kN, int kReach = 1, class V>
BRAZEN_INLINE V scan_lanes(V value) {
  if constexpr (kReach == kN) {
    return value;
  } else {
    // Lanes with no such neighbour meet the identity, or, for an extreme, themselves.
    const V neutral = kCombine == Combine::sum ? V{} : kCombine == Combine::prod ? V{} + 1 : value;
    const V earlier =
        shuffle<kN>(value, neutral, [](int i) { return i < kReach ? kN + i : i - kReach; });
    return scan_lanes<kCombine, kN, 2 * kReach>(Combiner<kCombine>()(earlier, value));
  }
}

template <Combine kCombine, class T>
void scan_block(void* out, const void* values, int64_t count, void* carry) {
  using Carry = std::conditional_t<std::is_same_v<T, float>, double, T>;
  constexpr Combiner<kCombine> combine;
  const T* x = static_cast<const T*>(values);
  T* y = static_cast<T*>(out);
  auto running = load<Carry>(carry);
  int64_t i = 0;
  if constexpr (kVectorised<kCombine, T>) {
    constexpr int kN = kWidth<Carry>;
    auto before = running - Vec<Carry, kN>{};
    for (; i + kN <= count; i += kN) {
      Vec<Carry, kN> local;
      if constexpr (std::is_same_v<T, Carry>) local = load<Vec<T, kN>>(x + i);
      if constexpr (std::is_same_v<T, float>) local = to_doubles(load<Vec<T, kN>>(x + i));
      local = scan_lanes<kCombine, kN>(local);
      store(y + i, __builtin_convertvector(combine(before, local), Vec<T, kN>));
      before = combine(before, shuffle<kN>(local, local, [](int) { return kN - 1; }));
    }
    running = before[0];
  }
  for (; i < count; ++i) y[i] = running = combine(running, static_cast<Carry>(x[i]));
  store(carry, running);
}

template <class T>
BRAZEN_INLINE bool matches(T value, T extreme) {
  return (value == extreme) | scalar::is_nan(value);
}

template <class T>
int64_t find_match(const void* values, int64_t count, const void* extreme) {
  // A loop that can stop early is not vectorised, so whole runs are ruled out first.
  constexpr int kRun = 64;
  const T* x = static_cast<const T*>(values);
  const T wanted = load<T>(extreme);
  int64_t i = 0;
  for (; i + kRun <= count; i += kRun) {
    int found = 0;
    for (int j = 0; j < kRun; ++j) found += matches(x[i + j], wanted);
    if (found != 0) break;
  }
  while (i < count && !matches(x[i], wanted)) ++i;
  return i;
}

template <class T>
void mark_matches(uint32_t* __restrict indices, const void* values, const void* extremes,
                  int64_t count, uint32_t index) {
  for (int64_t i = 0; i < count; ++i) {
    const bool found =
        matches(static_cast<const T*>(values)[i], static_cast<const T*>(extremes)[i]);
    indices[i] = found ? index : indices[i];
  }
}

template <Combine kCombine, class T>
constexpr void add_loops(ReductionLoops& loops, Dtype dtype) {
  CombineLoops& entry = loops.combine[static_cast<int>(kCombine)][dtype];
  entry.scan = scan_block<kCombine, T>;
  if constexpr (kCombine != Combine::logsumexp) entry.fold = fold_block<kCombine, T>;
}

}  // namespace

constinit const ReductionLoops reduction_loops = [] {
  ReductionLoops loops;
  ComputeTypes::each([&]<class T>() {
    using Wrapping = std::conditional_t<std::is_integral_v<T>,
                                        std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>, T>;
    add_loops<Combine::sum, Wrapping>(loops, dtype_of<T>);
    add_loops<Combine::prod, Wrapping>(loops, dtype_of<T>);
    add_loops<Combine::max, T>(loops, dtype_of<T>);
    add_loops<Combine::min, T>(loops, dtype_of<T>);
    if constexpr (!std::is_integral_v<T>) add_loops<Combine::logsumexp, T>(loops, dtype_of<T>);
    loops.search[dtype_of<T>] = {find_match<Wrapping>, mark_matches<Wrapping>};
  });
  return loops;
}();

}  // namespace brazen::cpu::BRAZEN_ISA
