// Only indices are primitive: sorted values are gathered by them, which gives their derivatives.

#include "brazen/sort.h"

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "core/ops/sort.h"
#include "ops/indexing/gather.h"
#include "ops/rules.h"

namespace brazen {
namespace {

void require_uint32_indices(std::string_view op, int64_t length) {
  if (length > UINT32_MAX)
    fail(op, "An axis of length ", length, " is too long for uint32 indices.");
}

void require_kth(std::string_view op, const Shape& shape, int axis, int64_t kth, int64_t lowest) {
  if (kth < lowest || kth >= shape[axis]) {
    fail(op, "kth is ", kth, ", which is out of range for axis ", axis, " of shape ", shape, ".");
  }
}

Specs argsort_infer(const Inference& in) {
  const auto params = in.params.as<op::ArgSortParams>();
  const int axis = require_axis(in, params.axis);
  require_uint32_indices(in.name, in.shape(0)[axis]);
  require_kth(in.name, in.shape(0), axis, params.kth, op::kWholeOrder);
  return {in.shape(0), uint32};
}

/// The indices that sort an axis, or that partition it at `kth`.
array order(std::string_view op, const array& a, int given_axis, std::optional<int64_t> kth) {
  const int axis = normalize_axis(op, given_axis, a.ndim());
  if (kth && *kth < 0) {
    require_kth(op, a.shape(), axis, *kth, -a.shape(axis));
    *kth += a.shape(axis);
  }
  return apply_op(op, op::kArgSort, {a},
                  Params::of(op::ArgSortParams{axis, kth.value_or(op::kWholeOrder)}));
}

Arrays argsort_vmap(const Call& call, const Batch& batch) {
  auto params = call.params.as<op::ArgSortParams>();
  ++params.axis;
  return {apply_op("argsort", op::kArgSort, {batch.inputs[0]}, Params::of(params))};
}

Specs searchsorted_infer(const Inference& in) {
  in.params.as<op::SearchSortedParams>();
  const Shape &sequences = in.shape(0), &values = in.shape(1);
  if (sequences.empty() || dims(sequences, 0, -1) != dims(values, 0, in.ndim(0) - 1)) {
    fail(in.name, "Cannot search shape ", sequences, " for shape ", values, ".");
  }
  require_uint32_indices(in.name, sequences.back());
  require_dtype(in, 1, 2, in.dtype(0));
  return {values, uint32};
}

Arrays searchsorted_vmap(const Call& call, const Batch& batch) {
  const bool is_shared = !batch.batched[0] && call.inputs[0].ndim() == 1;
  return {call.reapply({is_shared ? batch.inputs[0] : batch.full(0), batch.full(1)})};
}

const RegisterRules kArgSort(op::kArgSort, {.infer = argsort_infer,
                                            .vmap = argsort_vmap,
                                            .zero_derivative = true});
const RegisterRules kSearchSorted(op::kSearchSorted, {.infer = searchsorted_infer,
                                                      .arity = {2},
                                                      .vmap = searchsorted_vmap,
                                                      .zero_derivative = true});

/// `size` copies of `initial`, with `values` combined in at `places`, some of which may lie past
/// them.
array collect(int64_t size, const array& initial, const array& places, const array& values,
              ScatterMode mode) {
  return Addressing{1, {op::kIndexed}, {places}}.write(full({size}, initial), values, mode);
}

/// What `unique` gives with every flag set.
Arrays distinct_elements(const array& a, std::optional<int64_t> given_size,
                         const OptionalArray& fill) {
  const int64_t count = a.size();
  if (count == 0) {
    const int64_t size = given_size.value_or(0);
    if (size > 0 && !fill) fail("unique", "An empty array needs a fill value to give a size.");
    return {full({size}, fill.value_or(scalar_like(0, a))), zeros({size}, uint32),
            zeros(a.shape(), uint32), zeros({size}, int32)};
  }
  const array flat = flatten(a);
  const array by_value = order("unique", flat, 0, std::nullopt);
  const array sorted = take(flat, by_value, 0);
  const array changes = slice_axis(sorted, 0, 1, count) != slice_axis(sorted, 0, 0, count - 1);
  const array groups = cumsum(concatenate({zeros({1}, uint32), astype(changes, uint32)}), 0);
  const int64_t size = given_size ? *given_size : evaluate_length("unique", take(groups, -1)) + 1;

  const array counts =
      collect(size, array(0, index_dtype_for(count)), groups, array(1), ScatterMode::add);
  const array is_found = counts > 0;
  const array earliest = collect(size, array(UINT32_MAX), groups, by_value, ScatterMode::min);
  const array first = where(is_found, earliest, take(by_value, 0));
  const array values = take(flat, first, 0);
  const array last_group(std::clamp<int64_t>(size - 1, 0, UINT32_MAX), uint32);
  const array inverse =
      collect(count, array(0U), by_value, minimum(groups, last_group), ScatterMode::assign);
  return {fill ? where(is_found, values, *fill) : values, first, reshape(inverse, a.shape()),
          counts};
}

}  // namespace

array argsort(const array& a, std::optional<int> axis) {
  if (!axis) return argsort(flatten(a), 0);
  return order("argsort", a, *axis, std::nullopt);
}

array sort(const array& a, std::optional<int> axis) {
  if (!axis) return sort(flatten(a), 0);
  return take_along_axis(a, order("sort", a, *axis, std::nullopt), axis);
}

array argpartition(const array& a, int64_t kth, std::optional<int> axis) {
  if (!axis) return argpartition(flatten(a), kth, 0);
  return order("argpartition", a, *axis, kth);
}

array partition(const array& a, int64_t kth, std::optional<int> axis) {
  if (!axis) return partition(flatten(a), kth, 0);
  return take_along_axis(a, order("partition", a, *axis, kth), axis);
}

array topk(const array& a, int64_t k, std::optional<int> given_axis) {
  if (!given_axis) return topk(flatten(a), k, 0);
  const int axis = normalize_axis("topk", *given_axis, a.ndim());
  const int64_t length = a.shape(axis);
  if (k < 0 || k > length) {
    fail("topk", "Cannot take ", k, " elements from axis ", axis, " of shape ", a.shape(), ".");
  }
  if (k == 0 || k == length) return slice_axis(a, axis, 0, k);
  const array indices = slice_axis(order("topk", a, axis, length - k), axis, length - k, length);
  return take_along_axis(a, indices, axis);
}

array searchsorted(const array& sorted_sequence, const array& values, std::string_view side) {
  constexpr std::string_view kOp = "searchsorted";
  if (side != "left" && side != "right") {
    fail(kOp, "The side must be 'left' or 'right', not '", side, "'.");
  }
  if (sorted_sequence.ndim() != 1) {
    fail(kOp, "The sequence must be a vector, but has shape ", sorted_sequence.shape(), ".");
  }
  const Dtype dtype = promote_types(sorted_sequence.dtype(), values.dtype());
  return apply_op(kOp, op::kSearchSorted, {astype(sorted_sequence, dtype), astype(values, dtype)},
                  Params::of(op::SearchSortedParams{side == "right" ? 1 : 0}));
}

Arrays unique(const array& a, std::optional<int64_t> size, bool return_index, bool return_inverse,
              bool return_counts, const OptionalArray& fill_value) {
  if (size && *size < 0) fail("unique", "The size cannot be negative, but is ", *size, ".");
  OptionalArray fill;
  if (fill_value) {
    if (fill_value->size() != 1) {
      fail("unique", "The fill value must be one element, but has shape ", fill_value->shape(),
           ".");
    }
    fill = astype(reshape(*fill_value, {}), a.dtype());
  }
  const Arrays all = distinct_elements(a, size, fill);
  Arrays wanted{all[0]};
  if (return_index) wanted.push_back(all[1]);
  if (return_inverse) wanted.push_back(all[2]);
  if (return_counts) wanted.push_back(all[3]);
  return wanted;
}

}  // namespace brazen
