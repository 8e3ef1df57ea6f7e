#pragma once

// A RowProgram, as a Chain whose values are rows in registers. Threads share a whole row as they do
// in the unfused reductions, so sums have the same bits. Each has its own copy of a value of extent
// one. A program that chooses has one warp for a row and packs of one element, and lane i holds the
// i-th of the chosen.

#include "cuda/kernels/elementwise.cuh"
#include "cuda/kernels/reduce/map_reduce_args.h"
#include "cuda/kernels/reduce/reducers.cuh"
#include "cuda/kernels/sort/bitonic_sort.cuh"

namespace brazen::cuda {

/// A thread's part of a value.
template <class T, Extent kOwnExtent, int kOwnCount>
struct RowPart {
  using Element = T;
  static constexpr Extent kExtent = kOwnExtent;
  static constexpr int kCount = kOwnCount;
  T operator[](int i) const { return items[kCount == 1 ? 0 : i]; }

  Pack<T, kCount> items;
};

/// A thread's place in its row. Every step gets it before the values.
template <int kPack, int kPacks>
struct RowThread {
  /// The part that has each `value(i)`.
  template <Extent kExtent>
  __forceinline__ auto make(auto value) const {
    constexpr int kCount = kExtent == kWhole ? kPack * kPacks : 1;
    return RowPart<decltype(value(0)), kExtent, kCount>{make_pack<kCount>(value)};
  }

  /// A part's widened elements, with `filler` past the row's end.
  template <class Part>
  __forceinline__ auto padded(const Part& part, typename Part::Element filler) const {
    return make_pack<Part::kCount>([&](int i) {
      const bool exists =
          Part::kExtent == kWhole ? layout.count(i / kPack) > i % kPack : threadIdx.x < chosen;
      return widen(exists ? part[i] : filler);
    });
  }

  int length_of(Extent extent) const {
    return extent == kWhole ? length : extent == kOne ? 1 : chosen;
  }

  PackLayout layout;
  int length, chosen;
};

/// `Scalar` is a Step on operands 0, 1 and 2.
template <class Scalar, Extent kExtent, int kA, int kB, int kC>
struct RowMap {
  __forceinline__ static auto apply(auto thread, auto... values) {
    const auto a = nth<kA>(values...);
    const auto b = nth<kB>(values...);
    const auto c = nth<kC>(values...);
    return thread.template make<kExtent>([&](int i) { return Scalar::apply(a[i], b[i], c[i]); });
  }
};

/// For threads that lie as those of the unfused kernel do.
struct OwnOrder {};

/// Combines a warp's row in the order of an unfused kernel whose threads lie otherwise. That is a
/// tree which joins positions by one bit at a time: first within a pack, then among a thread's
/// packs, and last among threads, from the top.
template <int kPackBits, int kThreadBits, int kPacksBits>
struct TreeOrder {
  template <class T, int kCount>
  __forceinline__ static T fold(Pack<T, kCount> terms, auto combine) {
#pragma unroll
    for (int level = 0; level < kPackBits + kPacksBits + kThreadBits; ++level) {
      const int last = level - kPackBits - kPacksBits;
      const int bit = level < kPackBits ? level
                      : last < 0        ? level + kThreadBits
                                        : kPackBits + kThreadBits - 1 - last;
      const int mask = 1 << bit;
      terms = make_pack<kCount>([&](int i) -> T {
        if (mask < kWarp) return combine(terms[i], shuffle_xor(terms[i], mask));
        if (mask / kWarp >= kCount) return terms[i];
        return combine(terms[i], terms[(i ^ mask / kWarp) % kCount]);
      });
    }
    return shuffle_from(terms[0], 0);
  }
};

template <class Order, class Reducer, bool kAverages, class Result, int kA>
struct RowReduce {
  __forceinline__ static auto apply(auto thread, auto... values) {
    using Part = decltype(nth<kA>(values...));
    auto elements = thread.padded(nth<kA>(values...), Reducer::neutral());
    auto state = Reducer::identity();
    if constexpr (kIs<Order, OwnOrder>) {
      Reducer::template absorb<Part::kCount>(
          state, [&](int i) -> auto& { return elements[i]; }, nullptr);
      state = block_reduce(state, Reducer::identity(), Reducer{});
    } else {
      const auto state_of = [&](int i) {
        auto own = Reducer::identity();
        Reducer::template absorb<1>(own, [&](int) -> auto& { return elements[i]; }, nullptr);
        return own;
      };
      state = Order::fold(make_pack<Part::kCount>(state_of), Reducer{});
    }
    const auto result = Reducer::finish(state, kAverages ? thread.length_of(Part::kExtent) : 1);
    return thread.template make<kOne>([&](int) { return narrow<Result>(result); });
  }
};

template <class Order, int kA>
struct RowSoftmax {
  __forceinline__ static auto apply(auto thread, auto... values) {
    using Part = decltype(nth<kA>(values...));
    using T = typename Part::Element;
    auto terms = thread.padded(nth<kA>(values...), LogSumExp<T>::neutral());
    OnlineSoftmax own = OnlineSoftmax::empty();
    own.update<Part::kCount>(
        [&](int i) -> float& { return terms[i]; }, typename LogSumExp<T>::Exp{},
        [](float max) { return block_reduce(max, OnlineSoftmax::empty().max, Fmax{}); });
    if constexpr (kIs<Order, OwnOrder>) {
      own.sum = block_sum(own.sum);
    } else {
      own.sum = Order::fold(terms, Plus{});
    }
    const float scale = softmax_scale(own.sum);
    return thread.template make<Part::kExtent>([&](int i) { return narrow<T>(terms[i] * scale); });
  }
};

/// The indices that a stable sort would leave at one end, picked one by one from that end.
template <bool kHighest, Extent kExtent, int kA>
struct RowTop {
  __forceinline__ static auto apply(auto thread, auto... values) {
    const auto part = nth<kA>(values...);
    using T = typename decltype(part)::Element;
    using Key = decltype(word_of_size<sizeof(T)>());
    using Word = typename SortItem<Key>::Word;
    constexpr int kCount = decltype(part)::kCount;
    // The best is the largest word, and 0 is none. No key is 0, nor is any index all ones.
    constexpr Word kFlip = kHighest ? 0 : ~Word{0};
    auto words = make_pack<kCount>([&](int i) {
      const Key key = float_key(bit_cast<Key>(part[i]), bit_cast<Key>(narrow<T>(kInfinity)));
      const Word word = SortItem<Key>::of(key, thread.layout.at(i)).word ^ kFlip;
      return thread.layout.count(i) > 0 ? word : 0;
    });
    const auto larger = [](Word a, Word b) { return max(a, b); };
    const int lane = kExtent == kOne ? 0 : threadIdx.x;
    const int own_turn = kHighest ? thread.chosen - 1 - lane : lane;
    uint32_t index = 0;
#pragma unroll 1
    for (int turn = 0; turn < thread.chosen; ++turn) {
      const Word best =
          warp_reduce(thread_reduce<kCount>([&](int i) { return words[i]; }, larger), larger);
      words = make_pack<kCount>([&](int i) { return words[i] == best ? 0 : words[i]; });
      if (turn == own_turn) index = SortItem<Key>{best ^ kFlip}.index();
    }
    return thread.template make<kExtent>([&](int) { return index; });
  }
};

template <int kA, int kB>
struct RowTake {
  __forceinline__ static auto apply(auto thread, auto... values) {
    const auto part = nth<kA>(values...);
    const uint32_t index = nth<kB>(values...)[0];
    auto taken = part[0];
#pragma unroll
    for (int i = 0; i < decltype(part)::kCount; ++i) {
      const auto offered = shuffle_from(part[i], index % kWarp);
      if (i == index / kWarp) taken = offered;
    }
    return thread.template make<decltype(nth<kB>(values...))::kExtent>([&](int) { return taken; });
  }
};

/// If it `kIsPacked`, its rows are whole, aligned packs, or one element over and over.
template <class In, Extent kExtent, bool kIsPacked>
struct RowInput {
  static constexpr int kIndex = In::kIndex;

  /// Past the row's end, threads read its start.
  template <int kPack, int kPacks>
  __forceinline__ static auto read(RowThread<kPack, kPacks> thread, const Operand& operand,
                                   int64_t offset) {
    constexpr int kWidth = kIsPacked ? kPack : 1;
    const auto loads = make_pack<kExtent == kWhole ? kPacks * kPack / kWidth : 1>([&](int load) {
      const int64_t at = thread.layout.at(load * kWidth / kPack) + load * kWidth % kPack;
      const int64_t position = at < thread.length_of(kExtent) && kExtent != kOne ? at : 0;
      return In::template read<kWidth>(operand, offset + position * operand.steps.along[0]);
    });
    return thread.template make<kExtent>([&](int i) { return loads[i / kWidth][i % kWidth]; });
  }
};

/// The values that are the outputs.
template <int... kValues>
struct RowOutputs {
  __forceinline__ static void store(void* const* outputs, int64_t row, auto thread,
                                    auto... values) {
    (store_one(*outputs++, row, thread, nth<kValues>(values...)), ...);
  }

  template <int kPack, int kPacks, class Part>
  __forceinline__ static void store_one(void* output, int64_t row, RowThread<kPack, kPacks> thread,
                                        const Part& part) {
    const int length = thread.length_of(Part::kExtent);
    auto* line = static_cast<typename Part::Element*>(output) + row * length;
    if constexpr (Part::kExtent == kWhole) {
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        const auto pack = make_pack<kPack>([&](int i) { return part[p * kPack + i]; });
        store_ragged(line + thread.layout.at(p), pack, thread.layout.count(p));
      }
    } else if (threadIdx.x < length) {
      line[threadIdx.x] = part[0];
    }
  }
};

/// An output may have the memory of a whole input.
template <int kPack, int kPacks, class Function, class Written, class... Inputs>
__global__ __launch_bounds__(row_program_threads(kPack* kPacks)) void row_program(
    const __grid_constant__ RowProgramArgs<sizeof...(Inputs)> args) {
  const int64_t row = row_number();
  const bool exists = row < args.rows;
  const RowThread<kPack, kPacks> thread{
      PackLayout(int(threadIdx.x * kPack), blockDim.x * kPack, args.length), args.length,
      args.chosen};
  int64_t offsets[sizeof...(Inputs)] = {};
  // Threads with no row still take part in their warp's shuffles.
  args.walk.visit(exists ? row : args.rows - 1, [&](int axis, int64_t at) {
    ((offsets[Inputs::kIndex] += at * args.inputs[Inputs::kIndex].steps.along[axis + 1]), ...);
  });
  await_inputs();
  Function::apply(
      [&](auto... values) {
        if (exists) Written::store(args.outputs, row, values...);
      },
      thread, Inputs::read(thread, args.inputs[Inputs::kIndex], offsets[Inputs::kIndex])...);
}

}  // namespace brazen::cuda
