// Ops that change an array's axes and keep its elements in order. All are one op, whose list says
// how to find each output length, so that it can be applied to other shapes.

#include <algorithm>

#include "brazen/shape.h"
#include "core/ops/shape.h"
#include "ops/rules.h"

namespace brazen {
namespace {

// A word of the list is a length, kInferred, or the product of a run of the input's axes.
constexpr int64_t kInferred = -1;
constexpr int64_t kRunBase = kMaxDims + 1;

int64_t run_of(int first, int count = 1) { return -2 - (first * kRunBase + count); }

/// Turns a list's words into lengths.
void resolve(std::string_view op, const Shape& from, Shape& words) {
  const int64_t size = product(from);
  int64_t* inferred = nullptr;
  for (int64_t& word : words) {
    if (word == kInferred) {
      if (inferred != nullptr) fail(op, "Only one length can be inferred.");
      inferred = &word;
      word = 1;
    } else if (word < 0) {
      const int64_t code = -(word + 2);
      const int64_t first = std::min(code / kRunBase, std::ssize(from));
      const int64_t count = std::min(code % kRunBase, std::ssize(from) - first);
      word = product({from.begin() + first, from.begin() + first + count});
    }
  }
  const int64_t known = checked_size(op, words);
  if (inferred == nullptr ? known != size : known == 0 || size % known != 0) {
    if (inferred != nullptr) *inferred = kInferred;
    fail(op, "Cannot fit ", size, " elements into shape ", words, ".");
  }
  if (inferred != nullptr) *inferred = size / known;
}

Specs reshape_infer(const Inference& in) {
  Specs results(in.params.words, in.dtype(0));
  resolve(in.name, in.shape(0), results[0].shape);
  return results;
}

array apply(std::string_view op, const array& a, const Shape& words) {
  return apply_op(op, op::kReshape, {a}, Params::list_of(words));
}

void require_lengths(std::string_view op, const Shape& shape) {
  if (std::ranges::any_of(shape, [](int64_t length) { return length < kInferred; })) {
    fail(op, "The shape ", shape, " has a negative length other than -1.");
  }
}

/// The words that keep axes [first, last).
void keep(Shape& words, int first, int last) {
  for (int axis = first; axis < last; ++axis) words.push_back(run_of(axis));
}

const RegisterRules kReshape(
    op::kReshape,
    {.infer = reshape_infer,
     .vjp =
         [](const Call& call, std::span<const array> cotangents, const InputMask&) {
           return Derivatives{reshape(cotangents[0], call.inputs[0].shape())};
         },
     .vmap =
         [](const Call& call, const Batch& batch) {
           return Arrays{reshape(batch.inputs[0], join({batch.size}, call.output().shape()))};
         },
     .linear_inputs = 1});

}  // namespace

array reshape(const array& a, const Shape& shape) {
  if (!depends_on_placeholder(a) && a.shape() == shape) return a;
  require_lengths("reshape", shape);
  return apply("reshape", a, shape);
}

array flatten(const array& a, int start_axis, int end_axis) {
  const int ndim = a.ndim();
  if (ndim == 0) return reshape(a, {1});
  // Bounds that reach past the ends stop there.
  const int first = std::max(0, start_axis < 0 ? start_axis + ndim : start_axis);
  const int last = std::min(ndim - 1, end_axis < 0 ? end_axis + ndim : end_axis);
  if (first > last) {
    fail("flatten", "There are no axes from ", start_axis, " to ", end_axis, " in an array with ",
         ndim, " dimensions.");
  }
  if (first == last) return a;
  Shape words;
  keep(words, 0, first);
  words.push_back(run_of(first, last - first + 1));
  keep(words, last + 1, ndim);
  return apply("flatten", a, words);
}

array unflatten(const array& a, int axis, const Shape& shape) {
  if (shape.empty()) fail("unflatten", "The shape to split the axis into is empty.");
  axis = normalize_axis("unflatten", axis, a.ndim());
  require_lengths("unflatten", shape);
  // Resolved against the axis alone, since in an empty array the total size says nothing.
  Shape parts = shape;
  resolve("unflatten", {free_shape(a)[axis]}, parts);
  Shape words;
  keep(words, 0, axis);
  words = join(words, product(free_shape(a)) == 0 && a.size() == 0 ? parts : shape);
  keep(words, axis + 1, a.ndim());
  return apply("unflatten", a, words);
}

array expand_dims(const array& a, const AxisSet& axes) {
  if (!axes.listed) fail("expand_dims", "The axes to insert must be given.");
  if (axes.listed->empty()) return a;
  const int ndim = a.ndim() + static_cast<int>(axes.listed->size());
  Shape words;
  keep(words, 0, a.ndim());
  for (const int axis : normalize_axes("expand_dims", axes, ndim))
    words.insert(words.begin() + axis, 1);
  return apply("expand_dims", a, words);
}

array squeeze(const array& a, const AxisSet& axes) {
  // Which axes go depends on the lengths only if none are named.
  const Shape& shape = axes.listed ? free_shape(a) : a.shape();
  const Axes named = normalize_axes("squeeze", axes, a.ndim());
  Shape words;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    const bool chosen = std::ranges::binary_search(named, axis);
    if (chosen && shape[axis] == 1) continue;
    if (chosen && axes.listed) {
      fail("squeeze", "Cannot remove axis ", axis, " of shape ", shape, ": its length is not 1.");
    }
    words.push_back(run_of(axis));
  }
  return words.size() == shape.size() ? a : apply("squeeze", a, words);
}

array atleast_1d(const array& a) { return a.ndim() >= 1 ? a : expand_dims(a, 0); }
array atleast_2d(const array& a) { return a.ndim() >= 2 ? a : expand_dims(atleast_1d(a), 0); }
array atleast_3d(const array& a) { return a.ndim() >= 3 ? a : expand_dims(atleast_2d(a), 2); }

}  // namespace brazen
