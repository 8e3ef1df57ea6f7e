// The Gather and Scatter primitives, and their rules.

#include "ops/indexing/gather.h"

#include <algorithm>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/shape.h"
#include "ops/indexing/partial_reads.h"
#include "ops/rules.h"

namespace brazen {
namespace {

Params params_of(const Addressing& addressing, ScatterMode mode = ScatterMode::assign) {
  return Params::of(op::IndexingParams{addressing.ndim, addressing.out_of_range, mode},
                    addressing.sources);
}

Inputs inputs_of(Inputs operands, const Addressing& addressing) {
  operands.append(addressing.indices.begin(), addressing.indices.end());
  return operands;
}

Shape domain_of(const Op& op, const Params& params, const InputSpecs& inputs) {
  SmallVector<Shape, 4> shapes;
  for (int i = 0; i < inputs.count(); ++i) shapes.push_back(inputs.shape(i));
  return op::indexing_domain(op, params, shapes);
}

Shape domain_of(const Call& call) {
  return domain_of(call.op, call.params, InputSpecs(call.inputs));
}

int first_index_input(const Op& op) { return &op == &op::kScatter ? 2 : 1; }

Specs indexing_infer(const Inference& in) {
  const int first_index = first_index_input(in.op);
  require_choice(in, "The mode", in.params.as<op::IndexingParams>().mode, ScatterMode::assign,
                 ScatterMode::min);
  require_dtype(in, 1, first_index, in.dtype(0));
  for (int i = first_index; i < in.count(); ++i) {
    require_integers(in.name, "The indices", in.dtype(i));
  }
  const Shape domain = domain_of(in.op, in.params, in);
  checked_size(in.name, domain);
  return {&in.op == &op::kScatter ? in.shape(0) : domain, in.dtype(0)};
}

ScatterMode mode_of(const Call& call) { return call.params.as<op::IndexingParams>().mode; }

Addressing addressing_of(const Call& call) {
  const auto params = call.params.as<op::IndexingParams>();
  return {params.ndim,
          call.params.list_after<op::IndexingParams>(),
          {call.inputs.begin() + first_index_input(call.op), call.inputs.end()},
          params.out_of_range};
}

/// The batch axis becomes one more axis that the table shares with the domain.
Addressing batched_addressing(const Call& call, const Batch& batch, bool table_is_batched) {
  Addressing result = addressing_of(call);
  for (int64_t& source : result.sources) source += source == op::kIndexed ? 0 : 1;
  if (table_is_batched) result.sources.insert(result.sources.begin(), 0);
  int input = first_index_input(call.op);
  for (array& index : result.indices) index = batch.aligned(input++, result.ndim);
  ++result.ndim;
  return result;
}

Arrays gather_vmap(const Call& call, const Batch& batch) {
  return {batched_addressing(call, batch, batch.batched[0]).read(batch.inputs[0])};
}

Arrays scatter_vmap(const Call& call, const Batch& batch) {
  const Addressing addressing = batched_addressing(call, batch, true);
  return {addressing.write(batch.full(0), batch.aligned(1, addressing.ndim - 1), mode_of(call))};
}

Derivatives gather_vjp(const Call& call, std::span<const array> cotangents,
                       const InputMask& wanted) {
  Derivatives result(call.inputs.size());
  if (wanted[0]) result[0] = add_gather_vjp(call, cotangents[0], zeros_like(call.inputs[0]));
  return result;
}

/// Whether each assignment is the last to its element, and so the one that shows.
array final_assignments(const Call& call) {
  const Addressing addressing = addressing_of(call);
  // Along an axis that no index varies on, every position fares alike, so one stands for all.
  Shape index_shape(addressing.ndim, 1);
  for (const array& index : addressing.indices) {
    index_shape = broadcast_shapes(index_shape, index.shape());
  }
  Shape table_shape = call.inputs[0].shape();
  Shape domain = domain_of(call);
  for (size_t axis = 0; axis < table_shape.size(); ++axis) {
    const int64_t source = addressing.sources[axis];
    if (source != op::kIndexed && index_shape[source] == 1 && table_shape[axis] != 1) {
      table_shape[axis] = domain[source] = 1;
    }
  }
  const int64_t count = product(domain);
  const array serials = reshape(arange(count, index_dtype_for(count)), domain);
  const array last =
      addressing.write(zeros(table_shape, serials.dtype()), serials, ScatterMode::assign);
  return addressing.read(last) == serials;
}

/// For each update, the product of everything else that is multiplied into its element.
array other_factors(const Call& call) {
  const Addressing addressing = addressing_of(call);
  const array& table = call.inputs[0];
  const array& updates = call.inputs[1];
  const auto sum_of_others = [&](const array& values) {
    const array empty = zeros_like(table, values.dtype());
    return addressing.read(addressing.write(empty, values, ScatterMode::add)) - values;
  };
  // A zero cannot be divided back out, so zeros are left out of the product and counted instead.
  const array is_zero = updates == 0;
  const array zero = scalar_like(0, updates);
  const array one = scalar_like(1, updates);
  const array factors = where(is_zero, one, updates);
  const array others =
      addressing.read(addressing.write(table, factors, ScatterMode::multiply)) / factors;
  const array zero_count = sum_of_others(astype(is_zero, int32));
  // A lone zero stays in the graph as a factor, because the second derivative needs it.
  const array lone_zero = sum_of_others(where(is_zero, updates, zero));
  return others * where(zero_count == 0, one, where(zero_count == 1, lone_zero, zero));
}

/// Scales a derivative by that of the output with respect to the table, which is diagonal. In
/// reverse mode a complex factor is conjugated.
array through_table(const Call& call, const array& derivative, bool reverse) {
  const Addressing addressing = addressing_of(call);
  const array zero = scalar_like(0, derivative);
  const ScatterMode mode = mode_of(call);
  if (mode == ScatterMode::add) return derivative;
  if (mode == ScatterMode::assign) return addressing.write(derivative, zero, mode);
  if (mode == ScatterMode::multiply) {
    return addressing.write(derivative, reverse ? conjugate(call.inputs[1]) : call.inputs[1], mode);
  }
  return where(call.inputs[0] == call.output(), derivative, zero);
}

/// Scales a derivative over the domain by that of each element with respect to its update. Every
/// value that ties for an extreme gets the whole derivative.
array through_updates(const Call& call, const array& derivative, bool reverse) {
  const array zero = scalar_like(0, derivative);
  const ScatterMode mode = mode_of(call);
  if (mode == ScatterMode::add) return derivative;
  if (mode == ScatterMode::assign) return where(final_assignments(call), derivative, zero);
  if (mode == ScatterMode::multiply) {
    const array others = other_factors(call);
    return derivative * (reverse ? conjugate(others) : others);
  }
  return where(addressing_of(call).read(call.output()) == call.inputs[1], derivative, zero);
}

Derivatives scatter_vjp(const Call& call, std::span<const array> cotangents,
                        const InputMask& wanted) {
  Derivatives result(call.inputs.size());
  array rest = cotangents[0];
  if (wanted[1]) {
    const array part = addressing_of(call).read(rest);
    result[1] = broadcast_to(through_updates(call, part, true), domain_of(call));
    // With the part read first, the rest can change in place. Else n writes cost n tables.
    if (wanted[0]) rest = depends({rest}, {part})[0];
  }
  if (wanted[0]) result[0] = through_table(call, rest, true);
  return result;
}

Derivatives scatter_jvp(const Call& call, const Derivatives& tangents) {
  const Addressing addressing = addressing_of(call);
  const ScatterMode mode = mode_of(call);
  const array table = tangents[0] ? *tangents[0] : zeros_like(call.inputs[0]);
  if (mode == ScatterMode::assign) {
    return {addressing.write(table, tangents[1] ? *tangents[1] : scalar_like(0, table), mode)};
  }
  const array kept = tangents[0] ? through_table(call, table, false) : table;
  if (!tangents[1]) return {kept};
  return {addressing.write(kept, through_updates(call, *tangents[1], false), ScatterMode::add)};
}

const RegisterRules kGather(op::kGather, {.infer = indexing_infer,
                                          .arity = {1, kVariadic},
                                          .vjp = gather_vjp,
                                          .vmap = gather_vmap,
                                          .linear_inputs = 1});
const RegisterRules kScatter(op::kScatter, {.infer = indexing_infer,
                                            .arity = {2, kVariadic},
                                            .vjp = scatter_vjp,
                                            .jvp = scatter_jvp,
                                            .vmap = scatter_vmap});

}  // namespace

array add_gather_vjp(const Call& call, const array& cotangent, const array& total) {
  return addressing_of(call).write(total, cotangent, ScatterMode::add);
}

array Addressing::read(const array& table) const {
  return apply_op("gather", op::kGather, inputs_of({table}, *this), params_of(*this));
}

array Addressing::write(const array& table, const array& updates, ScatterMode mode) const {
  return apply_op("scatter", op::kScatter,
                  inputs_of({table, astype(updates, table.dtype())}, *this),
                  params_of(*this, mode));
}

Shape Addressing::domain(const array& table) const {
  const Inputs inputs = inputs_of({table}, *this);
  return domain_of(op::kGather, params_of(*this), InputSpecs(inputs));
}

}  // namespace brazen
