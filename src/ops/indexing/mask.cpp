// Selecting by boolean masks.

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "ops/indexing/gather.h"
#include "ops/rules.h"

namespace brazen {
namespace {

/// Numbers the true elements, of which there may be `limit`, in row-major order.
array mask_ranks(const array& mask, int64_t limit) {
  return apply_op("masked_scatter", op::kMaskRanks, {flatten(mask)},
                  Params::of(op::MaskRanksParams{limit}), {{}, index_dtype_for(mask.size())});
}

Specs mask_ranks_infer(const Inference& in) {
  const int64_t limit = in.params.as<op::MaskRanksParams>().limit;
  const Dtype dtype = in.requested.dtype;
  if (limit < 0 || in.ndim(0) == 0 || in.dtype(0) != bool_ || (dtype != int32 && dtype != int64)) {
    fail(in.name, "Cannot rank ", limit, " elements of a ", in.dtype(0), " mask of shape ",
         in.shape(0), " in ", dtype, ".");
  }
  return {in.shape(0), dtype};
}

const RegisterRules kMaskRanks(op::kMaskRanks, {.infer = mask_ranks_infer,
                                                .vmap = leading_axes_vmap,
                                                .zero_derivative = true,
                                                .fixes_lengths = true});

}  // namespace

int64_t evaluate_length(std::string_view op, const array& length) {
  if (depends_on_placeholder(length)) {
    fail(op,
         "The result's shape depends on the input's values, so the input must be evaluated. That "
         "is not possible under compile or vmap.");
  }
  return length.item<int64_t>();
}

Arrays true_positions(std::string_view op, const array& mask) {
  const Dtype dtype = index_dtype_for(mask.size());
  const int64_t count = evaluate_length(op, sum(astype(mask, dtype)));
  array flat = Addressing{1, {op::kIndexed}, {mask_ranks(mask, count)}}.write(
      zeros({count}, dtype), arange(mask.size(), dtype), ScatterMode::assign);
  Arrays positions(mask.ndim(), flat);
  for (int axis = mask.ndim() - 1; axis > 0; --axis) {
    std::tie(flat, positions[axis]) = divmod(flat, array(mask.shape(axis), dtype));
  }
  positions[0] = flat;
  return positions;
}

Arrays nonzero(const array& a) {
  if (a.ndim() == 0) fail("nonzero", "The array must have at least one axis.");
  return true_positions("nonzero", astype(a, bool_));
}

array masked_scatter(const array& a, const array& mask, const array& values) {
  constexpr std::string_view kOp = "masked_scatter";
  if (mask.dtype() != bool_) fail(kOp, "The mask must be boolean, not ", mask.dtype(), ".");
  if (mask.ndim() > a.ndim() || mask.shape() != dims(a.shape(), 0, mask.ndim())) {
    fail(kOp, "A mask of shape ", mask.shape(), " does not match the leading axes of shape ",
         a.shape(), ".");
  }
  const Shape entry = dims(a.shape(), mask.ndim());
  const int entry_ndim = static_cast<int>(entry.size());
  const int64_t count = values.ndim() > entry_ndim ? values.shape(-entry_ndim - 1) : 1;
  array source = astype(fit_values(kOp, values, join({count}, entry)), a.dtype());

  if (count != 1) {
    const array ranks = reshape(mask_ranks(mask, count), mask.shape());
    Addressing addressing{a.ndim(), {op::kIndexed}, {with_trailing_axes(ranks, entry_ndim)}};
    for (int axis = mask.ndim(); axis < a.ndim(); ++axis) addressing.sources.push_back(axis);
    source = addressing.read(source);
  } else if (source.ndim() > entry_ndim) {
    source = squeeze(source, 0);
  }
  return where(with_trailing_axes(mask, entry_ndim), source, a);
}

}  // namespace brazen
