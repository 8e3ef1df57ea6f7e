#include <algorithm>

#include "core/scalar/function.h"
#include "cuda/elementwise.h"
#include "cuda/kernels/copy_args.h"
#include "cuda/launch/launch.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// Smaller copies live in the cache, where the order of accesses matters little.
constexpr int64_t kTransposedElements = int64_t{1} << 15;

void run_conversion(const Tensor& source, const Tensor& destination) {
  Program program;
  program.code.push_back(
      {static_cast<int64_t>(scalar::Function::astype), destination.dtype, 1, {0}});
  const Tensor* const inputs[] = {&source};
  const Tensor* const outputs[] = {&destination};
  run_program(program, inputs, outputs);
}

/// An axis with stride 1 that is long enough to fill half a tile, or -1.
int dense_axis(const Shape& shape, const Strides& strides) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (strides[axis] == 1 && shape[axis] >= kTransposeTile / 2) return axis;
  }
  return -1;
}

/// Copies through tiles of shared memory, if the two are dense along different axes.
bool try_to_transpose(const Tensor& source, const Tensor& destination) {
  if (source.size() < kTransposedElements) return false;
  Shape shape = source.shape;
  Strides strides[] = {source.strides, destination.strides};
  collapse(shape, strides);
  const int read = dense_axis(shape, strides[0]), written = dense_axis(shape, strides[1]);
  if (read < 0 || written < 0 || read == written) return false;
  TransposeArgs args{source.data, destination.data,    shape[written],
                     shape[read], strides[0][written], strides[1][read]};
  for (const int axis : {read, written}) shape[axis] = 1;
  if (!make_walk(shape, strides, args.batch, args.steps)) return false;
  args.row_tiles = divider_by(ceil_div(args.rows, kTransposeTile));
  args.column_tiles = divider_by(ceil_div(args.columns, kTransposeTile));
  launch(kernel("copy.cuh", "transpose", source.dtype),
         {product(shape) * args.row_tiles.divisor * args.column_tiles.divisor, kTransposeThreads},
         args);
  return true;
}

Tensor as_words(Tensor tensor) {
  tensor.dtype = word_of(tensor.dtype);
  return tensor;
}

}  // namespace

void copy(const Tensor& source, const Tensor& destination) {
  const Tensor from = as_words(source), to = as_words(destination);
  if (!try_to_transpose(from, to)) run_conversion(from, to);
}

void convert(const Tensor& source, const Tensor& destination) {
  if (source.dtype == destination.dtype) return copy(source, destination);
  run_conversion(source, destination);
}

}  // namespace brazen::cuda
