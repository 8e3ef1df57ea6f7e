#pragma once

// Elementwise programs that finish a product, spelled out as in elementwise.cuh. A residual is
//
//   Finish<Chain<Step<row::add, T, 1, 0, 0>>, Outputs<Output<0, 2, T>>, ByRow<0, T>>
//
// Values are numbered: the rounded products, then the operands, and then the steps.

#include "cuda/kernels/elementwise.cuh"
#include "cuda/kernels/epilogue/program_args.h"
#include "cuda/kernels/ptx/copy.cuh"

namespace brazen::cuda {

/// Where a program runs. `expert()` gives the matrix of weights that the row met.
template <class Expert>
struct Place {
  int64_t row, column;
  int64_t columns;  ///< Of the outputs.
  Expert expert;
};

/// An operand whose row is the product's own or, as for the biases of experts, its expert's.
template <int kNumber, class T, bool kIsByExpert>
struct RowOperand {
  template <int kWidth>
  __forceinline__ static Pack<T, kWidth> read(const ProgramArgs& args, const auto& place) {
    const MatrixOperand& operand = args.operands[kNumber];
    return Input<kNumber, T>::template read<kWidth>(operand, offset(operand, place));
  }
  __forceinline__ static void prefetch(const ProgramArgs& args, const auto& place) {
    const MatrixOperand& operand = args.operands[kNumber];
    if (operand.data != nullptr)
      prefetch_line(static_cast<const T*>(operand.data) + offset(operand, place));
  }

 private:
  __forceinline__ static int64_t offset(const MatrixOperand& operand, const auto& place) {
    return (kIsByExpert ? place.expert() : place.row) * operand.steps.along[1] +
           place.column * operand.steps.along[0];
  }
};

template <int kNumber, class T>
using ByRow = RowOperand<kNumber, T, false>;
template <int kNumber, class T>
using ByExpert = RowOperand<kNumber, T, true>;

/// An adapter's term: operand kNumber, whose `value` is the rank, times the operand after it.
template <int kNumber, class Left, class Right, class T>
struct LowRank {
  template <int kWidth>
  __forceinline__ static Pack<T, kWidth> read(const ProgramArgs& args, const auto& place) {
    constexpr int kAtOnce = kWidth == 1 ? 16 : 4;
    const int rank = args.operands[kNumber].value;
    Pack<float, kWidth> sums{};
#pragma unroll 1
    for (int first = 0; first < rank; first += kAtOnce) {
      Left factors[kAtOnce];
      Pack<Right, kWidth> rows[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int inner = min(first + i, rank - 1);
        factors[i] = *element<Left>(args.operands[kNumber], place.row, inner);
        rows[i] =
            load_pack<kWidth>(element<Right>(args.operands[kNumber + 1], inner, place.column));
      }
#pragma unroll
      for (int i = 0; i < kAtOnce * kWidth; ++i) {
        if (first + i / kWidth < rank)
          sums[i % kWidth] += widen(factors[i / kWidth]) * widen(rows[i / kWidth][i % kWidth]);
      }
    }
    return narrow_pack<T>(sums);
  }
  __forceinline__ static void prefetch(const ProgramArgs& args, const auto& place) {
#pragma unroll 1
    for (int inner = 0; inner < static_cast<int>(args.operands[kNumber].value); ++inner)
      prefetch_line(element<Right>(args.operands[kNumber + 1], inner, place.column));
  }

 private:
  template <class Element>
  static const Element* element(const MatrixOperand& matrix, int64_t row, int64_t column) {
    return static_cast<const Element*>(matrix.data) + row * matrix.steps.along[1] + column;
  }
};

struct NoSteps {
  __forceinline__ static void apply(auto finish, auto... values) { finish(values...); }
};

template <class Function, class Written, class... Operands>
struct Finish {
  /// Starts the operands on their way to the L2 cache.
  __forceinline__ static void prefetch(const ProgramArgs& args, const auto& place) {
    (Operands::prefetch(args, place), ...);
  }

  /// Starts to read the operands of kWidth neighbours in a row. Gives a function of `use` and the
  /// products, which stores the outputs, and gives `use(i, value)` the last value.
  template <int kWidth>
  __forceinline__ static auto start(const ProgramArgs& args, const auto& place) {
    const int64_t offset = place.row * place.columns + place.column;
    return [&](const auto&... operands) {
      return [=, &args](auto use, const auto&... products) {
        typename Written::template Held<kWidth> results;
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          const auto keep = [&](auto... values) {
            results.keep(i, values...);
            use(i, nth<sizeof...(values) - 1>(values...));
          };
          Function::apply(keep, products[i]..., operands[i]...);
        }
        results.store(args.outputs, offset);
      };
    }(Operands::template read<kWidth>(args, place)...);
  }

  /// Both of those at once.
  template <int kWidth, class... T>
  __forceinline__ static void run(const ProgramArgs& args, const auto& place, auto use,
                                  const Pack<T, kWidth>&... products) {
    start<kWidth>(args, place)(use, products...);
  }
};

inline constexpr auto kIgnoreValue = [](int, auto) {};

/// Runs Before on each of a token's `experts` rows of `products`, adds up its last values in order,
/// and runs After on the sum.
template <int kWidth, class Before, class Sum, class After, class T>
__forceinline__ void sum_over_experts(const ProgramArgs& args, const T* products, int experts,
                                      int64_t token, int64_t column, int64_t columns,
                                      auto expert_of) {
  constexpr int kAtOnce = kWidth == 1 ? 8 : 4;
  Pack<float, kWidth> sums{};
  const int64_t first_row = token * experts;
#pragma unroll 1
  for (int first = 0; first < experts; first += kAtOnce) {
    Pack<T, kWidth> packs[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int64_t row = first_row + min(first + i, experts - 1);
      packs[i] = load_pack<kWidth>(products + row * columns + column);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i >= experts) break;
      const int64_t row = first_row + first + i;
      const auto add = [&](int at, auto term) { sums[at] += widen(term); };
      Before::run(args, Place{row, column, columns, [&] { return expert_of(row); }}, add, packs[i]);
    }
  }
  After::run(args, Place{token, column, columns, [] { return int64_t{0}; }}, kIgnoreValue,
             narrow_pack<Sum>(sums));
}

}  // namespace brazen::cuda
