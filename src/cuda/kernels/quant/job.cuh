#pragma once

#include "cuda/kernels/quant/few_rows_args.h"

namespace brazen::cuda {

/// Some rows of one matrix of weights, with some rows of x.
template <class T, int kTokens>
struct Job {
  Job(const Jobs& jobs, int number) {
    const Products& p = jobs.products;
    const int64_t first_token = int64_t{jobs.token_groups.split(number)} * kTokens;
    const int64_t first_row = int64_t{jobs.row_groups.split(number)} * jobs.rows;
    const Factors factors = p.factors(number);
    w = factors.w.from_row(first_row);
    x = reinterpret_cast<const T*>(factors.x) + first_token * p.x_stride;
    out = static_cast<T*>(p.out) + (number * p.m + first_token) * p.n + first_row;
    rows = min(p.n - first_row, int64_t{jobs.rows});
    tokens = min(p.m - first_token, int64_t{kTokens});
  }

  Packed w;
  const T* x;
  T* out;
  int rows, tokens;
};

}  // namespace brazen::cuda
