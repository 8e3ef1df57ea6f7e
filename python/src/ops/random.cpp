#include "brazen/random.h"

#include <stdexcept>

#include "bind.h"
#include "ops/random_state.h"

namespace brazen::python {
namespace {

using OptionalDtype = std::optional<Dtype>;

/// A distribution's parameter. A Python scalar is rounded straight to the result's dtype.
OptionalArray to_parameter(const std::optional<Operand>& operand, Dtype dtype) {
  if (!operand) return std::nullopt;
  return to_array(operand->object, dtype);
}

array uniform(Operand low, Operand high, const Shape& shape, OptionalDtype given,
              const OptionalArray& key) {
  const Dtype dtype = given.value_or(float32);
  return random::uniform(*to_parameter(low, dtype), *to_parameter(high, dtype), shape, dtype, key);
}

array randint(const array& low, const array& high, const Shape& shape, OptionalDtype dtype,
              const OptionalArray& key) {
  return random::randint(low, high, shape, dtype.value_or(int32), key);
}

array normal(const Shape& shape, OptionalDtype given, std::optional<Operand> loc,
             std::optional<Operand> scale, const OptionalArray& key) {
  const Dtype dtype = given.value_or(float32);
  return random::normal(shape, dtype, to_parameter(loc, dtype), to_parameter(scale, dtype), key);
}

array truncated_normal(Operand lower, Operand upper, const std::optional<Shape>& shape,
                       OptionalDtype given, const OptionalArray& key) {
  const Dtype dtype = given.value_or(float32);
  return random::truncated_normal(*to_parameter(lower, dtype), *to_parameter(upper, dtype), shape,
                                  dtype, key);
}

array multivariate_normal(const array& mean, const array& cov, const Shape& shape,
                          OptionalDtype dtype, const OptionalArray& key) {
  return random::multivariate_normal(mean, cov, shape, dtype.value_or(float32), key);
}

array gumbel(const Shape& shape, OptionalDtype dtype, const OptionalArray& key) {
  return random::gumbel(shape, dtype.value_or(float32), key);
}

array laplace(const Shape& shape, OptionalDtype dtype, double loc, double scale,
              const OptionalArray& key) {
  return random::laplace(shape, dtype.value_or(float32), loc, scale, key);
}

array permutation(Operand x, int axis, const OptionalArray& key) {
  int64_t count = 0;
  if (as_array(x.object) == nullptr && nb::try_cast(x.object, count)) {
    return random::permutation(count, key);
  }
  return random::permutation(to_array(x.object), axis, key);
}

void bind_state(nb::module_& module) {
  nb::class_<RandomState>(module, "_RandomState", "A list of one array: the calling thread's key.")
      .def("__len__", [](const RandomState& /*self*/) { return 1; })
      .def("__iter__",
           [](const RandomState& /*self*/) { return nb::iter(nb::make_tuple(random::state())); })
      .def("__getitem__", [](const RandomState& /*self*/, int64_t position) {
        if (position != 0 && position != -1) {
          throw std::out_of_range("[random.state] There is only one entry.");
        }
        return random::state();
      });
  module.attr("state") = RandomState{};
}

void bind_random(nb::module_& core) {
  nb::module_ module = submodule(core, "random");
  module.doc() = "Random numbers, from a given key or else from the calling thread's.";
  bind_state(module);
  module.def("seed", random::seed, "seed"_a, "Seed the calling thread's key.");
  module.def("key", random::key, "seed"_a, "The key for a seed.");
  def_positional_op(module, "split", random::split, "Split a key into `num` independent keys.",
                    "key"_a, "num"_a = 2);

  const auto shape = "shape"_a = nb::list();
  const auto dtype = "dtype"_a.none() = float32;
  const auto key = "key"_a = nb::none();
  def_positional_op(module, "uniform", uniform, "Draw uniformly from [low, high).", "low"_a = 0,
                    "high"_a = 1, shape, dtype, key);
  def_positional_op(module, "randint", randint, "Draw integers uniformly from [low, high).",
                    "low"_a, "high"_a, shape, "dtype"_a.none() = int32, key);
  def_positional_op(module, "normal", normal, "Draw from a normal distribution.", shape, dtype,
                    "loc"_a = nb::none(), "scale"_a = nb::none(), key);
  def_positional_op(module, "truncated_normal", truncated_normal,
                    "Draw from the part of a standard normal distribution between two bounds.",
                    "lower"_a, "upper"_a, "shape"_a = nb::none(), dtype, key);
  def_positional_op(module, "multivariate_normal", multivariate_normal,
                    "Draw normal vectors with a given mean and covariance.", "mean"_a, "cov"_a,
                    shape, dtype, key);
  def_positional_op(module, "gumbel", gumbel, "Draw from the standard Gumbel distribution.", shape,
                    dtype, key);
  def_positional_op(module, "laplace", laplace, "Draw from a Laplace distribution.", shape, dtype,
                    "loc"_a = 0.0, "scale"_a = 1.0, key);
  def_positional_op(module, "bernoulli", random::bernoulli,
                    "Draw booleans that are true with probability `p`.", "p"_a = 0.5,
                    "shape"_a = nb::none(), key);
  def_positional_op(module, "categorical", random::categorical,
                    "Draw indices from the softmax of `logits` along an axis.", "logits"_a,
                    "axis"_a = -1, "shape"_a = nb::none(), "num_samples"_a = nb::none(), key);
  def_positional_op(module, "permutation", permutation,
                    "Shuffle an array along an axis, or the integers below `x`.", "x"_a,
                    "axis"_a = 0, key);
}

const Bindings kRandom(bind_random);

}  // namespace
}  // namespace brazen::python
