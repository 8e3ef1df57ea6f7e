#pragma once

// A block's tiles of packed weights: down its rows, and then down them again further along. They
// come to shared memory in whole vectors, in which bytes keep their places. So the format's
// alignment does not matter to the copies, and the decoder's narrow loads then cost little.

#include "cuda/kernels/ptx/sync.cuh"
#include "cuda/kernels/quant/formats/formats.cuh"
#include "cuda/kernels/quant/gemv/args.h"

namespace brazen::cuda {

template <class D, class T>
constexpr GemvLayout gemv_layout(WarpProduct product, int tokens, int stages, int warps,
                                 int across) {
  constexpr int kBiasBytes = D::kHasBias ? D::kScaleBytes : 0;
  return {.group = D::kGroup,
          .group_bytes = {D::kGroupBytes, D::kScaleBytes, kBiasBytes},
          .x_bytes = sizeof(T),
          .product = product,
          .tokens = tokens,
          .stages = stages,
          .warps = warps,
          .across = across};
}

/// A block's part of the work: some rows of one matrix of weights, with some tokens. If the
/// products are gathered, making one awaits the inputs.
struct GemvJob {
  template <class Args>
  GemvJob(const Args& args, const GemvLayout& layout) {
    int number = blockIdx.x;
    const int64_t first_token = int64_t{args.token_groups.split(number)} * layout.tokens;
    Factors factors = args.factors;
    out_row = first_token;
    int product = number;
    if constexpr (kIsBatched<Args>) {
      number = args.row_groups.split(product);
      row_group = number, row_groups = args.row_groups.divisor;
      if (!args.products.gathered) factors = args.products.broadcast_factors(product);
      out_row += product * args.prologue.rows;
    }
    w = factors.w;
    if constexpr (Args::kWeights == 2) {
      second = args.siblings[1].offsets;
    } else if constexpr (Args::kIsFused) {
      sibling = matrix_of_block(args.siblings, number);
      number -= args.siblings[sibling].first_block;
      args.siblings[sibling].move(w);
    }
    first_row = number * args.block_rows;
    x = factors.x + first_token * args.prologue.stride * layout.x_bytes;
    rows = min(static_cast<int>(w.rows) - first_row, args.block_rows);
    tokens = min(args.prologue.rows - first_token, int64_t{layout.tokens});
    tile_rows = layout.rows();
    tiles = (rows + tile_rows - 1U) / tile_rows * Args::kWeights;
    if constexpr (kIsBatched<Args>) {
      if (!args.products.gathered) return;
      const Products::Both places = args.products.places_of(product);
      await_inputs();
      const Products::Both indices = args.products.indices_at(places);
      args.products.gather(x, w, indices);
      expert = indices.w;
    }
  }

  Packed w;
  const uint8_t* x;
  int64_t out_row;
  int first_row, rows, tokens, tiles;  ///< The last is for each pass.
  int tile_rows, sibling = 0;
  int row_group = blockIdx.x, row_groups = gridDim.x;  ///< Among the blocks of its product.
  int64_t expert = -1;                                 ///< If the products are gathered.
  /// Of a pair, how many bytes after each array of `w` the second's lies: a multiple of a vector.
  const int64_t* second = nullptr;
};

/// With kAligned, the rows of every array are whole, aligned vectors. With two weights, each pass
/// goes down the rows of the first and then those of the second.
template <class D, GemvLayout kLayout, bool kAligned, int kWeights>
class WeightTiles {
 public:
  explicit WeightTiles(const GemvJob& job)
      : w_(job.w), second_(job.second), first_row_(job.first_row), rows_(job.rows) {}

  bool has_next() const { return groups_left() > 0; }
  void advance() {
    row_ += kLayout.rows();
    if (row_ < rows_) return;
    row_ = 0;
    if constexpr (kWeights == 2) {
      is_second_ = !is_second_;
      if (is_second_) return;
    }
    group_ += kLayout.columns() / D::kGroup;
  }

  /// Calls `copy(offset in the stage, source, bytes, most bytes)` for each array of some rows of
  /// the next tile: `row`, and every kApart'th after it.
  template <unsigned kApart = kLayout.rows()>
  __forceinline__ void for_each_array(unsigned row, auto copy) const {
    const unsigned end = min(rows_ - row_, kLayout.rows());
    if (row >= end) return;
    Packed w = w_.from_row(first_row_ + row_ + row);
    w.codes += along<0>(), w.scales += along<1>(), w.biases += along<2>();
    // Unrolled, each row would work out its addresses afresh.
#pragma unroll 1
    do {
      visit<0>(w.codes, row, copy);
      if constexpr (kLayout.group_bytes[1] > 0) visit<1>(w.scales, row, copy);
      if constexpr (kLayout.group_bytes[2] > 0) visit<2>(w.biases, row, copy);
      w = w.from_row(kApart);
    } while (kApart < kLayout.rows() && (row += kApart) < end);
  }

  /// One of a warp's 16 rows, in a stage that holds a tile of the given pass.
  Packed row_in(const uint8_t* stage, int pass, unsigned warp, int row) const {
    const int column = (pass * kLayout.across + warp % kLayout.across) * kWarpColumns;
    return {.codes = stage + offset<0>(w_.codes, w_.code_stride, pass, warp, row),
            .scales = stage + offset<1>(w_.scales, w_.scale_stride, pass, warp, row),
            .biases = stage + offset<2>(w_.biases, w_.bias_stride, pass, warp, row),
            .columns = static_cast<int>(w_.columns) - column};
  }

 private:
  template <int kArray>
  static constexpr bool kIsAligned = kAligned || (kArray == 0 && D::kAlignment == kVectorBytes);

  /// The bytes from the start of a row of the first weights to the next tile's part.
  template <int kArray>
  int64_t along() const {
    constexpr int kBytes = kLayout.group_bytes[kArray];
    return group_ * kBytes + (kWeights == 2 && is_second_ ? second_[kArray] : 0);
  }

  template <int kArray>
  __forceinline__ void visit(const uint8_t* start, unsigned row, auto copy) const {
    constexpr int kBytes = kLayout.group_bytes[kArray], kPitch = kLayout.pitch(kArray);
    constexpr int kAt = kLayout.array_at(kArray), kGroups = kLayout.columns() / D::kGroup;
    const int before = skew<kArray>(start, 0), end = before + min(groups_left(), kGroups) * kBytes;
    const int bytes = kIsAligned<kArray> ? end : (end + kVectorBytes - 1) & -kVectorBytes;
    copy(kAt + row * kPitch, start - before, bytes, kPitch);
  }

  /// Sixteen rows further down, bytes have the same places in a vector. If strides are even, they
  /// have them after eight, which saves a lane's second row its registers.
  template <int kArray>
  int offset(const uint8_t* start, unsigned stride, int pass, unsigned warp, int row) const {
    constexpr int kBytes = kLayout.row_bytes(kArray), kPitch = kLayout.pitch(kArray);
    constexpr int kAt = kLayout.array_at(kArray), kAcross = kLayout.across;
    constexpr bool kIsEven = (kArray == 0 ? D::kAlignment : D::kScaleBytes) > 1;
    const int down = warp / kAcross * kWarpRows + row, along = warp % kAcross;
    return kAt + down * kPitch + along * (kBytes / kAcross) +
           skew<kArray>(start, (first_row_ + (kIsEven ? row & 7 : row)) * stride + pass * kBytes);
  }

  /// How far into a vector a byte lies.
  template <int kArray>
  static int skew(const uint8_t* start, unsigned offset) {
    return kIsAligned<kArray> ? 0 : (reinterpret_cast<uint64_t>(start) + offset) % kVectorBytes;
  }
  int groups_left() const { return static_cast<unsigned>(w_.columns) / D::kGroup - group_; }

  Packed w_;
  const int64_t* second_;
  unsigned first_row_, rows_, row_ = 0, group_ = 0;
  bool is_second_ = false;
};

}  // namespace brazen::cuda
