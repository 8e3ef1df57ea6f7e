#include "brazen/reduce.h"

#include <nanobind/stl/pair.h>

#include "bind.h"

namespace brazen::python {
namespace {

/// Defines a function of an array, and the method that matches it.
template <class Function, class... Names>
void def_both(nb::module_& core, const char* name, Function* function, const char* doc,
              const Names&... names) {
  def_op(core, name, function, doc, "a"_a, names...);
  def_op(array_class(), name, function, doc, names...);
}

template <class Function>
struct Row {
  const char* name;
  Function* function;
  const char* doc;
};

constexpr Row<array(const array&, const AxisSet&, bool)> kReductions[] = {
    {"sum", sum, "The sum over axes."},
    {"prod", prod, "The product over axes."},
    {"max", max, "The largest element over axes, or NaN if there is one."},
    {"min", min, "The smallest element over axes, or NaN if there is one."},
    {"all", all, "Whether no element is zero, over axes."},
    {"any", any, "Whether some element is not zero, over axes."},
    {"mean", mean, "The mean over axes."},
    {"logsumexp", logsumexp, "log(sum(exp(a))) over axes, without overflow."},
};

constexpr Row<array(const array&, std::optional<int>, bool)> kSearches[] = {
    {"argmax", argmax, "The index of the first NaN, or else of the first largest element."},
    {"argmin", argmin, "The index of the first NaN, or else of the first smallest element."},
};

/// `correction` is the array API's name for `ddof`.
template <auto kFunction>
array corrected(const array& a, const AxisSet& axes, bool keepdims, int64_t ddof,
                std::optional<int64_t> correction) {
  return kFunction(a, axes, keepdims, correction.value_or(ddof));
}

constexpr Row<decltype(corrected<var>)> kSpreads[] = {
    {"var", corrected<var>, "The variance over axes, dividing by the count less ddof."},
    {"std", corrected<brazen::std>, "The square root of the variance."},
};

template <auto kFunction>
array in_own_dtype(const array& a, std::optional<int> axis, bool reverse, bool inclusive) {
  return kFunction(a, axis, reverse, inclusive, std::nullopt);
}

constexpr const char* kCumsumDoc = "Running sums along an axis.";
constexpr const char* kCumprodDoc = "Running products along an axis.";

constexpr Row<decltype(cummax)> kScans[] = {
    {"cummax", cummax, "Running maxima along an axis."},
    {"cummin", cummin, "Running minima along an axis."},
    {"logcumsumexp", logcumsumexp, "log(cumsum(exp(a))) along an axis, without overflow."},
};

void bind_scans(nb::module_& core) {
  const auto axis = "axis"_a = nb::none();
  const auto reverse = "reverse"_a = false;
  const auto inclusive = "inclusive"_a = true;
  for (const auto& [name, function, doc] : kScans) {
    def_both(core, name, function, doc, axis, nb::kw_only(), reverse, inclusive);
  }
  const auto def_typed = [&](const char* name, const char* alias, decltype(cumsum)* function,
                             decltype(cummax)* method, const char* doc) {
    def_op(core, name, function, doc, "a"_a, axis, nb::kw_only(), reverse, inclusive,
           "dtype"_a = nb::none());
    def_op(array_class(), name, method, doc, axis, nb::kw_only(), reverse, inclusive);
    core.attr(alias) = core.attr(name);
  };
  def_typed("cumsum", "cumulative_sum", cumsum, in_own_dtype<cumsum>, kCumsumDoc);
  def_typed("cumprod", "cumulative_prod", cumprod, in_own_dtype<cumprod>, kCumprodDoc);
}

void bind_reductions(nb::module_& core) {
  const auto axis = "axis"_a = nb::none();
  const auto keepdims = "keepdims"_a = false;
  for (const auto& [name, function, doc] : kReductions) {
    def_both(core, name, function, doc, axis, keepdims);
  }
  for (const auto& [name, function, doc] : kSearches) {
    def_both(core, name, function, doc, axis, keepdims);
  }
  for (const auto& [name, function, doc] : kSpreads) {
    def_both(core, name, function, doc, axis, keepdims, "ddof"_a = 0, nb::kw_only(),
             "correction"_a = nb::none());
  }
  def_op(core, "median", median, "The median over axes.", "a"_a, axis, keepdims);
  def_op(core, "minmax", minmax, "The smallest and the largest element over axes.", "a"_a, axis,
         keepdims);
  def_op(core, "count_nonzero", count_nonzero, "How many elements are not zero, over axes.", "a"_a,
         axis, nb::kw_only(), keepdims);
  def_op(core, "softmax", softmax, "exp(a) / sum(exp(a)) over axes, in at least float32.", "a"_a,
         axis, nb::kw_only(), "precise"_a = false);
  def_op(core, "diff", diff, "The differences between neighbours, taken n times.", "a"_a, "n"_a = 1,
         "axis"_a = -1);
  def_op(core, "vecdot", vecdot, "The sum of conjugate(a) * b along an axis.", "a"_a, "b"_a,
         "axis"_a = -1);
  bind_scans(core);
}

const Bindings kReduce(bind_reductions);

}  // namespace
}  // namespace brazen::python
