#include "cuda/quant/product.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "cuda/device/device.h"
#include "cuda/tensors.h"
#include "quant/inputs.h"

namespace brazen::cuda {
namespace {

std::string_view name_of(bool gathered) { return gathered ? "gather_qmm" : "quantized_matmul"; }

[[noreturn]] void throw_bad_index() {
  fail<std::out_of_range>(name_of(true), "An index is out of range for the matrices of x or w.");
}

/// The strides in bytes between a stack's matrices, as it broadcasts to `batch`.
Strides batch_strides(const Tensor& stack, const Shape& batch) {
  Strides strides = broadcast_strides(quant::batch_of(stack), dims(stack.strides, 0, -2), batch);
  for (int64_t& stride : strides) stride *= stack.itemsize();
  return strides;
}

/// The one stride in bytes that leads through a stack's matrices. Copies the stack if it has none.
int64_t even_stride(Tensor& stack) {
  Shape shape = quant::batch_of(stack);
  Strides strides[] = {batch_strides(stack, shape)};
  collapse(shape, strides);
  if (shape.size() == 1) return strides[0][0];
  stack = row_major(stack, 16);
  return stack.dim(-2) * stack.dim(-1) * stack.itemsize();
}

void check_walk(bool made, bool gathered, const Shape& batch) {
  if (made) return;
  fail(name_of(gathered), "On the GPU the operands may differ in layout along at most ", kMaxAxes,
       " leading axes, but those have the shape ", batch, ".");
}

void walk_indices(QuantizedProduct& p, const Gathering& gathering, const Shape& batch) {
  Products& args = p.args;
  p.lhs = gathering.lhs.broadcast_to(batch);
  p.rhs = gathering.rhs.broadcast_to(batch);
  Strides strides[] = {p.lhs.strides, p.rhs.strides};
  check_walk(make_walk(batch, strides, args.batch, args.steps), true, batch);
  args.lhs = index_array(p.lhs);
  args.rhs = index_array(p.rhs);
  args.x_count = product(quant::batch_of(p.x));
  args.w_count = p.w.count();
  if (args.x_count == 0 || args.w_count == 0) throw_bad_index();
  args.matrix_strides[Products::kX] = even_stride(p.x);
  for (int i = 0; i < p.w.part_count; ++i)
    args.matrix_strides[Products::kCodes + i] = even_stride(p.w.parts[i]);
  args.x_stride = p.x.stride(-2);
  // A flag that nothing will raise needs no batch's number of its own.
  args.fault =
      gathering.is_in_range ? replayable_fault_flag(throw_bad_index) : fault_flag(throw_bad_index);
}

void walk_broadcast(QuantizedProduct& p, Shape batch) {
  Products& args = p.args;
  args.x_stride = p.x.stride(-2);
  if (p.w.count() == 1 && product(quant::batch_of(p.x)) == args.count) {
    args.m *= std::exchange(args.count, 1);
    if (args.m > p.x.dim(-2)) {
      p.x = row_major(p.x, 16);
      args.x_stride = args.k;
    }
    args.batch = {1, {divider_by(1)}};
    return;
  }
  Strides strides[4] = {batch_strides(p.x, batch)};
  const std::span used(strides, 1 + p.w.part_count);
  for (int i = 0; i < p.w.part_count; ++i) strides[1 + i] = batch_strides(p.w.parts[i], batch);
  collapse(batch, used);
  // Query heads that share a head of keys become the rows of one matrix.
  const int64_t x_step = strides[0].back() / p.x.itemsize();
  const auto stays = [](const Strides& along) { return along.back() == 0; };
  if (std::ranges::all_of(used.subspan(1), stays) &&
      (args.m == 1 || x_step == args.m * args.x_stride)) {
    if (args.m == 1) args.x_stride = x_step;
    args.m *= batch.back();
    args.count /= std::exchange(batch.back(), 1);
  }
  check_walk(make_walk(batch, used, args.batch, args.steps), false, batch);
}

}  // namespace

QuantizedProduct::QuantizedProduct(const Tensor& input, Weights weights, bool transposes,
                                   const Gathering* gathering)
    : w(std::move(weights)), transpose(transposes), x(as_matrices(input)) {
  const bool gathered = gathering != nullptr;
  const Shape batch =
      gathered ? broadcast_shapes(name_of(true), gathering->lhs.shape, gathering->rhs.shape)
               : broadcast_shapes(name_of(false), quant::batch_of(x), quant::batch_of(w.codes()));
  args.gathered = gathered;
  args.count = product(batch);
  args.m = x.dim(-2);
  args.n = transpose ? w.rows() : w.columns();
  args.k = transpose ? w.columns() : w.rows();
  if (!has_aligned_rows(x, transpose ? 16 : 1)) x = row_major(x, 16);
  if (gathered) {
    walk_indices(*this, *gathering, batch);
  } else {
    walk_broadcast(*this, batch);
  }
  args.first = {x.as<const uint8_t>(), w.first_matrix()};
}

void QuantizedProduct::write_to(const Tensor& output) {
  out = output;
  args.out = out.data;
}

}  // namespace brazen::cuda
