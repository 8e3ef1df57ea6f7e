#pragma once

// Runs programs on products that are in memory, for kernels that cannot run them themselves.

#include "cuda/kernels/epilogue/program.cuh"

namespace brazen::cuda {

template <int kWidth, class T, int kProducts, class Program>
__global__ void __launch_bounds__(kFinishThreads)
    finish_products(const __grid_constant__ FinishArgs args) {
  await_inputs();
  int64_t row = thread_number();
  if (row >= args.packs) return;
  const int64_t first = row * kWidth, column = args.row_packs.split(row) * kWidth;
  const Place place{row, column, args.row_packs.divisor * kWidth,
                    [&] { return args.routing.expert_of(row); }};
  const auto product = [&](int i) {
    return load_pack<kWidth>(static_cast<const T*>(args.products[i]) + first);
  };
  if constexpr (kProducts == 1) {
    Program::run(args.programs, place, kIgnoreValue, product(0));
  } else {
    Program::run(args.programs, place, kIgnoreValue, product(0), product(1));
  }
}

template <int kWidth, class T, class Before, class Sum, class After>
__global__ void __launch_bounds__(kFinishThreads)
    finish_experts(const __grid_constant__ FinishArgs args) {
  await_inputs();
  int64_t token = thread_number();
  if (token >= args.packs) return;
  const int64_t column = args.row_packs.split(token) * kWidth;
  sum_over_experts<kWidth, Before, Sum, After>(
      args.programs, static_cast<const T*>(args.products[0]), args.experts, token, column,
      args.row_packs.divisor * kWidth, [&](int64_t row) { return args.routing.expert_of(row); });
}

}  // namespace brazen::cuda
