// Bindings of the ops that rearrange elements.

#include "brazen/shape.h"

#include <stdexcept>

#include "array/array_object.h"

namespace brazen::python {
namespace {

template <class Integers>
Integers read_integers(const char* op, nb::handle object) {
  Integers values;
  if (nb::try_cast(object, values)) return values;
  const std::string message =
      std::string("[") + op + "] Expected integers, not " + nb::repr(object).c_str() + ".";
  throw nb::type_error(message.c_str());
}

/// Reads `f(2, 3)` and `f((2, 3))` alike.
template <class Integers>
Integers spread_integers(const char* op, const nb::args& arguments) {
  PyObject* all = arguments.ptr();
  return read_integers<Integers>(op, arguments.size() == 1 ? PyTuple_GET_ITEM(all, 0) : all);
}

Arrays to_array_list(const nb::args& operands) {
  Arrays arrays;
  for (const nb::handle operand : operands) arrays.push_back(to_array(operand));
  return arrays;
}

/// One array gives one, and any other number a list.
template <array (*kFunction)(const array&)>
AnyResult for_each(const nb::args& operands) {
  Arrays arrays = to_array_list(operands);
  for (array& a : arrays) a = kFunction(a);
  return arrays.size() == 1 ? nb::cast(arrays[0]) : nb::cast(std::move(arrays));
}

Shape broadcast_all_shapes(const nb::args& shapes) {
  if (shapes.empty()) throw std::invalid_argument("[broadcast_shapes] Needs at least one shape.");
  Shape result;
  for (const nb::handle shape : shapes) {
    result = broadcast_shapes(result, read_integers<Shape>("broadcast_shapes", shape));
  }
  return result;
}

Arrays split_either_way(const array& a, nb::handle indices_or_sections, int axis) {
  Shape values;
  if (!to_integers(indices_or_sections, values)) throw nb::next_overload();
  const bool is_sequence = PyObject_Length(indices_or_sections.ptr()) >= 0;
  if (is_sequence) return split_at(a, values, axis);
  PyErr_Clear();
  return split(a, values[0], axis);
}

array strided_view(const array& a, const std::optional<Shape>& shape,
                   const std::optional<Strides>& strides, int64_t offset) {
  const Shape& lengths = shape ? *shape : a.shape();
  if (strides) return as_strided(a, lengths, *strides, offset);
  Strides row_major(lengths.size());
  uint64_t step = 1;  // Unsigned, since `as_strided` has yet to check the shape.
  for (size_t axis = lengths.size(); axis-- > 0; step *= lengths[axis]) {
    row_major[axis] = static_cast<int64_t>(step);
  }
  return as_strided(a, lengths, row_major, offset);
}

Arrays one_or_many(nb::handle object) {
  if (const array* a = as_array(object)) return {*a};
  Arrays arrays;
  if (!nb::try_cast(object, arrays)) throw nb::next_overload();
  return arrays;
}

AnyResult depend_on(nb::handle inputs, nb::handle dependencies) {
  Arrays outputs = depends(one_or_many(inputs), one_or_many(dependencies));
  return as_array(inputs) != nullptr ? nb::cast(outputs[0]) : nb::cast(std::move(outputs));
}

array concatenate_or_flatten(const Arrays& arrays, std::optional<int> axis) {
  if (axis) return concatenate(arrays, *axis);
  Arrays flat;
  for (const array& a : arrays) flat.push_back(flatten(a));
  return concatenate(flat, 0);
}

PadMode to_pad_mode(std::string_view name) {
  constexpr std::pair<std::string_view, PadMode> kModes[] = {{"constant", PadMode::constant},
                                                             {"edge", PadMode::edge},
                                                             {"reflect", PadMode::reflect},
                                                             {"symmetric", PadMode::symmetric}};
  for (const auto& [known, mode] : kModes) {
    if (known == name) return mode;
  }
  throw std::invalid_argument(
      "[pad] The mode is 'constant', 'edge', 'reflect' or 'symmetric', not '" + std::string(name) +
      "'.");
}

/// `widths` is n, (n,) or (before, after) for all axes, or a list of one pair or of one for each.
array pad_by_widths(const array& a, nb::handle widths, std::string_view mode, Operand value) {
  std::vector<Shape> pairs(1);
  const bool shared = to_integers(widths, pairs[0]) && !pairs[0].empty();
  if (!shared && !nb::try_cast(widths, pairs)) throw nb::next_overload();
  if (shared && pairs[0].size() == 1) pairs[0].push_back(pairs[0][0]);

  Shape before;
  Shape after;
  for (const Shape& pair : pairs) {
    if (pair.size() != 2) throw nb::next_overload();
    const size_t axes = pairs.size() == 1 ? a.ndim() : before.size() + 1;
    before.resize(axes, pair[0]);
    after.resize(axes, pair[1]);
  }
  return pad(a, before, after, to_pad_mode(mode), to_array(value.object, a.dtype()));
}

/// Defines a function of an array, and the method that matches it.
template <class Function, class... Names>
void def_with_method(nb::module_& core, const char* name, Function* function, const char* doc,
                     const Names&... names) {
  def_op(core, name, function, doc, "a"_a, names...);
  def_op(array_class(), name, function, doc, names...);
}

void bind_reshaping(nb::module_& core) {
  constexpr const char* kReshapeDoc = "The same elements in another shape; one length may be -1.";
  def_op(core, "reshape", reshape, kReshapeDoc, "a"_a, "shape"_a);
  def_positional_op(
      array_class(), "reshape",
      +[](const array& a, const nb::args& shape) {
        return reshape(a, spread_integers<Shape>("reshape", shape));
      },
      kReshapeDoc, "shape"_a);
  def_with_method(core, "flatten", flatten, "Merge a range of axes, both ends included.",
                  "start_axis"_a = 0, "end_axis"_a = -1);
  def_op(core, "unflatten", unflatten, "Split one axis into a shape.", "a"_a, "axis"_a, "shape"_a);
  def_op(core, "expand_dims", expand_dims, "Insert axes of length 1.", "a"_a, "axis"_a);
  def_with_method(core, "squeeze", squeeze, "Remove axes of length 1, by default all of them.",
                  "axis"_a = nb::none());
  def_positional_op(core, "atleast_1d", for_each<atleast_1d>,
                    "Give each array an axis, if it has none.", "arys"_a);
  def_positional_op(core, "atleast_2d", for_each<atleast_2d>, "Give each array at least two axes.",
                    "arys"_a);
  def_positional_op(core, "atleast_3d", for_each<atleast_3d>,
                    "Give each array at least three axes.", "arys"_a);
  def_with_method(core, "view", view, "Read the same bytes as another dtype.", "dtype"_a);
}

void bind_axis_orders(nb::module_& core) {
  constexpr const char* kTransposeDoc = "Put the axes in the given order, by default in reverse.";
  for (const char* name : {"transpose", "permute_dims"}) {
    def_op(core, name, transpose, kTransposeDoc, "a"_a, "axes"_a = nb::none());
  }
  def_positional_op(
      array_class(), "transpose",
      +[](const array& a, const nb::args& axes) {
        return axes.empty() ? transpose(a) : transpose(a, spread_integers<Axes>("transpose", axes));
      },
      kTransposeDoc, "axes"_a);
  def_with_method(core, "swapaxes", swapaxes, "Exchange two axes.", "axis1"_a, "axis2"_a);
  def_with_method(core, "moveaxis", moveaxis, "Move one axis to another place.", "source"_a,
                  "destination"_a);
  def_op(core, "matrix_transpose", matrix_transpose, "Exchange the last two axes.", "a"_a);
  def_op(core, "flip", flip, "Reverse axes, by default all of them.", "a"_a, "axis"_a = nb::none());
}

void bind_views(nb::module_& core) {
  def_op(core, "broadcast_to", broadcast_to, "Repeat an array to fill a shape, without a copy.",
         "a"_a, "shape"_a);
  def_positional_op(
      core, "broadcast_arrays",
      +[](const nb::args& arrays) { return to_tuple(broadcast_arrays(to_array_list(arrays))); },
      "Broadcast the arrays to one shape.", "arrays"_a);
  core.def("broadcast_shapes", broadcast_all_shapes, "shapes"_a,
           "The shape that arrays of these shapes broadcast to.");
  def_with_method(core, "split", split_either_way,
                  "Cut an axis into equal sections, or before each of a list of indices.",
                  "indices_or_sections"_a, "axis"_a = 0);
  def_op(
      core, "unstack", +[](const array& x, int axis) { return to_tuple(unstack(x, axis)); },
      "The slices along an axis, without that axis.", "x"_a, nb::kw_only(), "axis"_a = 0);
  def_op(core, "as_strided", strided_view, "View the row-major elements under another layout.",
         "a"_a, "shape"_a = nb::none(), "strides"_a = nb::none(), "offset"_a = 0);
  def_op(core, "contiguous", contiguous, "The same values in row-major memory.", "a"_a,
         "allow_col_major"_a = false);
  def_op(core, "stop_gradient", stop_gradient, "The same values, with no derivative.", "a"_a);
  core.def("depends", depend_on, "inputs"_a, "dependencies"_a,
           "The inputs, evaluated only after the dependencies.");
}

void bind_joining(nb::module_& core) {
  for (const char* name : {"concatenate", "concat"}) {
    def_op(core, name, concatenate_or_flatten, "Join arrays along an axis, or flattened for None.",
           "arrays"_a, "axis"_a.none() = 0);
  }
  def_op(
      core, "stack",
      +[](const Arrays& arrays, std::optional<int> axis) {
        return stack(arrays, axis.value_or(0));
      },
      "Join arrays of one shape along a new axis.", "arrays"_a, "axis"_a.none() = 0);
  def_op(core, "repeat", repeat, "Repeat each element along an axis, or along the flat array.",
         "array"_a, "repeats"_a, "axis"_a = nb::none());
  def_op(core, "tile", tile, "Repeat the whole array along each axis.", "a"_a, "reps"_a);
  def_op(core, "roll", roll, "Shift elements cyclically along axes, or along the flat array.",
         "a"_a, "shift"_a, "axis"_a = nb::none());
  def_op(core, "pad", pad_by_widths, "Add elements before and after each axis.", "a"_a,
         "pad_width"_a, "mode"_a = "constant", "constant_values"_a = 0);
}

void bind_shape(nb::module_& core) {
  bind_reshaping(core);
  bind_axis_orders(core);
  bind_views(core);
  bind_joining(core);
}

const Bindings kShape(bind_shape);

}  // namespace
}  // namespace brazen::python
