#pragma once

// The prologues and epilogues with which a gemv does a step of op::kFusedLinear.
//
//   x -> NormalizeX -> shared memory -> the main loop, as ever -> rounded sums in shared memory
//     -> RunPrograms, on all threads -> the outputs
//     -> SumExperts, in the last of a token's blocks to arrive -> the outputs

#include "cuda/kernels/epilogue/program.cuh"
#include "cuda/kernels/quant/gemv/fused_args.h"
#include "cuda/kernels/quant/gemv/gemv.cuh"
#include "cuda/kernels/quant/gemv/gemv_sm90.cuh"
#include "cuda/kernels/rowwise/norm.cuh"
#include "cuda/kernels/scheduler/tiles.cuh"

namespace brazen::cuda {

/// Every block normalizes all its tokens for itself, and rounds them as the norm's own kernel does.
/// Each hundred instructions here take a quarter of a microsecond. So the compiler is told of the
/// plain case: RMS norms with a weight and no bias, and one pack at most for each of kPlainThreads.
template <class T, bool kHasResidual, int kPlainThreads>
class NormalizeX : public LoadX<T> {
  static constexpr int kPack = kPackLength<T>;
  static constexpr bool kIsPlain = kPlainThreads > 0;

 public:
  /// In decoding, the weights are not in the cache.
  static void prefetch(const auto& args) {
    prefetch_row(args.norms.norm.weight, args.prologue.columns);
    if constexpr (kHasResidual) {
      prefetch_row(args.norms.post_norm.weight, args.prologue.columns);
      prefetch_row(args.norms.residual, args.prologue.columns);
    }
  }

  __forceinline__ NormalizeX(const auto& args, const GemvJob& job)
      : LoadX<T>({.stride = args.prologue.columns}, normalized(args), job.tokens) {
    const int length = args.prologue.columns;
    if constexpr (kIsPlain) {
      __builtin_assume(blockDim.x == kPlainThreads && threadIdx.x < kPlainThreads);
      __builtin_assume(threadIdx.y == 0 && length > 0 && length <= kPlainThreads * kPack);
    }
#pragma unroll 1
    for (int token = 0; token < job.tokens; ++token) {
      const T* row = reinterpret_cast<const T*>(job.x) + token * args.prologue.stride;
      T* const own = normalized(args) + token * length;
      const auto apply = [&](const RowNorm& norm, auto finish) {
        __builtin_assume(row != nullptr);
        if constexpr (kIsPlain) __builtin_assume(norm.weight != nullptr);
        const NormArgs each{.x = {.length = length},
                            .weight = norm.weight,
                            .bias = kIsPlain ? nullptr : norm.bias,
                            .eps = norm.eps,
                            .centered = !kIsPlain && norm.centered};
        normalize_row<kPack, kIsPlain ? 1 : kHeldPacks>(
            each, row, length, [&](int at, Pack<T, kPack> values) {
              values = finish(values, token * length + at);
              store_pack(own + at, values);
              if (blockIdx.x == 0 && norm.out != nullptr)
                store_pack(static_cast<T*>(norm.out) + token * length + at, values);
            });
      };
      if constexpr (kHasResidual) {
        apply(args.norms.post_norm, [&](const Pack<T, kPack>& values, int64_t at) {
          const auto others = load_pack<kPack>(static_cast<const T*>(args.norms.residual) + at);
          return narrow_pack<T>(
              make_pack<kPack>([&](int i) { return widen(others[i]) + widen(values[i]); }));
        });
        row = own;  // Each thread reads only the packs that it has written.
      }
      apply(args.norms.norm, [](const Pack<T, kPack>& values, int64_t) { return values; });
    }
    __syncthreads();
  }

 private:
  static T* normalized(const auto& args) {
    return reinterpret_cast<T*>(shared_memory() + args.x_at);
  }
  static void prefetch_row(const void* row, int length) {
#pragma unroll 1
    for (int at = threadIdx.x * kChunk; row != nullptr && at < length; at += blockDim.x * kChunk)
      prefetch_line(static_cast<const T*>(row) + at);
  }
};

/// Has a Finish for each sibling, or one for a pair. The main loop only leaves its sums in shared
/// memory, so that a program costs it no time and no registers.
template <class T, class... Programs>
class RunPrograms {
 public:
  RunPrograms(const auto& args, const GemvJob& job)
      : products_(products(args)), stride_(args.product_stride), tokens_(job.tokens) {}

  void operator()(int token, int column, const Pack<float, 1>& sum) const {
    if (token < tokens_) products_[token * stride_ + column] = narrow<T>(sum[0]);
  }

  static void prefetch(const auto& args, const GemvJob& job) {
    for_each_sum(args, job, [&](auto program, const auto& place, int) {
      program.prefetch(args.programs, place);
    });
  }

  /// The whole block calls this after the main loop.
  template <class Args>
  __forceinline__ static void finish(const Args& args, const GemvJob& job) {
    __syncthreads();
    for_each_sum(args, job, [&](auto program, const auto& place, int at) {
      const Pack<T, 1> first{products(args)[at]};
      if constexpr (Args::kWeights == 1) {
        program.run(args.programs, place, kIgnoreValue, first);
      } else {
        const Pack<T, 1> second{products(args)[at + job.tiles / 2 * job.tile_rows]};
        program.run(args.programs, place, kIgnoreValue, first, second);
      }
    });
  }

 private:
  static T* products(const auto& args) {
    return reinterpret_cast<T*>(shared_memory() + args.products_at);
  }

  /// Calls `visitor(program, place in the outputs, place in shared memory)`.
  __forceinline__ static void for_each_sum(const auto& args, const GemvJob& job, auto visitor) {
    const auto expert = [&] { return job.expert; };
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < job.tokens * job.rows; i += blockDim.x) {
      const int token = job.tokens == 1 ? 0 : i / job.rows, column = i - token * job.rows;
      const Place place{job.out_row + token, job.first_row + column, job.w.rows, expert};
      int number = 0;
      ((sizeof...(Programs) == 1 || number++ == job.sibling
            ? visitor(Programs{}, place, token * args.product_stride + column)
            : void()),
       ...);
    }
  }

  T* products_;
  int stride_, tokens_;
};

/// For gathered products of one token each. Before stores its last value as output kTerms.
template <class T, class Before, int kTerms, class Term, class Sum, class After>
struct SumExperts : RunPrograms<T, Before> {
  using Base = RunPrograms<T, Before>;
  using Base::Base;

  static void prefetch(const auto& args, const GemvJob& job) {
    Base::prefetch(args, job);
    const int token = token_of(args, job);
#pragma unroll 1
    for (int i = threadIdx.x; i < job.rows; i += blockDim.x)
      After::prefetch(args.programs, Place{token, job.first_row + i, 0, [] { return 0; }});
  }

  __forceinline__ static void finish(const auto& args, const GemvJob& job) {
    Base::finish(args, job);
    const int token = token_of(args, job), experts = args.experts.divisor;
    if (!is_last_split(token * job.row_groups + job.row_group, experts)) return;
#pragma unroll 1
    for (int i = threadIdx.x; i < job.rows; i += blockDim.x) {
      sum_over_experts<1, Finish<NoSteps, Outputs<>>, Sum, After>(
          args.programs, static_cast<const Term*>(args.programs.outputs[kTerms]), experts, token,
          job.first_row + i, job.w.rows, [](int64_t) { return int64_t{0}; });
    }
  }

 private:
  static int token_of(const auto& args, const GemvJob& job) {
    int token = job.out_row;
    args.experts.split(token);
    return token;
  }
};

}  // namespace brazen::cuda
