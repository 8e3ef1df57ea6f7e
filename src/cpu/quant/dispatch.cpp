#include "cpu/quant/dispatch.h"

#include <algorithm>
#include <array>

#include "core/layout.h"
#include "cpu/quant/launch.h"

namespace brazen::cpu {
namespace {

bool rounds(const MatmulProblem& problem) { return problem.transpose && problem.int8; }
bool along_rows(const MatmulProblem& problem) { return problem.transpose; }
bool along_columns(const MatmulProblem& problem) { return !problem.transpose; }
bool always(const MatmulProblem& /*problem*/) { return true; }

// A cost is the work for each weight: once to get it ready, and again for each token. The numbers
// are not times. They put the crossovers where those were measured, and make every int8 kernel
// cheaper than every other, so that the number of tokens never decides whether they are rounded.
template <int kOnce, int kForEachToken>
int64_t linear(const MatmulProblem& problem) {
  return kOnce + kForEachToken * problem.tokens;
}

/// Whether the rowwise gemv would waste over a quarter of its tiles, with a format for which that
/// makes it slower than interleaving one stream.
bool wastes_tiles(const PackedMatrix& w) {
  constexpr int64_t kTile = 512;
  return active_isa() == Isa::avx512 && w.format->encoding == quant::Encoding::q4_0 &&
         4 * w.columns < 3 * round_up(w.columns, kTile);
}

/// In many streams, only 4-bit affine gains. The others are as fast interleaved, or a tenth faster.
int64_t rowwise_cost(const MatmulProblem& problem) {
  const quant::Format& format = *problem.w.format;
  if (wastes_tiles(problem.w)) return 16;
  return prefers_one_stream() || (format.has_biases() && format.bits == 4) ? 12 : 16;
}

/// It decodes again for every eight tokens, which costs little on units that do not multiply.
int64_t gemv_cost(const MatmulProblem& problem) {
  return has_spare_adders() ? linear<4, 9>(problem) : linear<0, 15>(problem);
}

/// It gains a fifth where the additions have units of their own, which repays pairing the weights
/// from 32 tokens on.
int64_t winograd_cost(const MatmulProblem& problem) {
  return has_spare_adders() ? linear<103, 8>(problem) : linear<103, 10>(problem);
}

constexpr MatmulRow kRows[] = {
    {"int8_gemv_rowwise", rounds, rowwise_cost, launch_by_rows, int8_gemv_rowwise},
    {"int8_gemv", rounds, gemv_cost, launch_by_rows, int8_gemv},
    {"int8_gemm", rounds, linear<40, 10>, launch_by_rows, int8_gemm},
    {"int8_gemm_winograd", rounds, winograd_cost, launch_by_rows, int8_gemm_winograd},
    // These two decode the weights again for every few tokens. They win up to 32 tokens, and 8.
    {"float_gemv", along_rows, linear<0, 50>, launch_by_rows, float_gemv},
    {"float_gemv_transposed", along_columns, linear<0, 80>, launch_by_columns,
     float_gemv_transposed},
    {"dense_gemm", always, linear<325, 40>, launch_dense, nullptr},
};

const MatmulKernel* active_kernel(const MatmulRow& row) {
  static const auto kernels = [] {
    std::array<const MatmulKernel*, std::size(kRows)> found{};
    for (const MatmulRow& each : kRows) {
      if (each.kernel != nullptr) found[&each - kRows] = each.kernel(active_isa());
    }
    return found;
  }();
  return kernels[&row - kRows];
}

bool reads_one_stream(const MatmulProblem& problem, const MatmulKernel* kernel) {
  // One interleaved token on AVX-512 gains nothing from it, and with wide formats loses a little.
  const bool loses = problem.tokens == 1 && active_isa() == Isa::avx512 && kernel == &int8_gemv() &&
                     !wastes_tiles(problem.w);
  return prefers_one_stream() && problem.w.rows_adjoin() && !loses;
}

}  // namespace

std::span<const MatmulRow> matmul_table() { return kRows; }

MatmulChoice choose_matmul(const MatmulProblem& problem) {
  const MatmulRow* best = nullptr;
  int64_t lowest = INT64_MAX;
  for (const MatmulRow& row : kRows) {
    if (!row.supports(problem) || row.cost(problem) >= lowest) continue;
    const MatmulKernel* kernel = active_kernel(row);
    if (row.kernel != nullptr &&
        (kernel == nullptr || !kernel->supports(problem.w, problem.tokens)))
      continue;
    best = &row;
    lowest = row.cost(problem);
  }
  const MatmulKernel* kernel = active_kernel(*best);
  return {best, kernel, problem.transpose, reads_one_stream(problem, kernel), nullptr};
}

void multiply_packed(std::span<const PackedProduct> products, bool transpose, bool int8) {
  SmallVector<MatmulChoice, 16> choices;
  for (const PackedProduct& product : products) {
    choices.push_back(choose_matmul({product.w, product.x.count, transpose, int8}));
    choices.back().product = &product;
  }
  // Experts with few tokens and with many share the threads, if their kernels launch alike.
  for (auto first = choices.begin(); first != choices.end();) {
    const auto launch = first->row->launch;
    const auto last = std::partition(first, choices.end(), [&](const MatmulChoice& choice) {
      return choice.row->launch == launch;
    });
    launch({first, last});
    first = last;
  }
}

}  // namespace brazen::cpu
