// NumPy's rules for `a[...]`: a strided slice, and then a gather if there are index arrays.

#include <algorithm>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/shape.h"
#include "ops/indexing/gather.h"

namespace brazen {
namespace {

constexpr std::string_view kOp = "index";

/// What a subscript selects from an array.
class Selection {
 public:
  Selection(const array& a, const Indices& entries) : table_(a) {
    int remaining = a.ndim();
    int ellipses = 0;
    for (const Index& entry : entries) {
      remaining -= axes_used_by(entry);
      ellipses += std::holds_alternative<EllipsisTag>(entry) ? 1 : 0;
      has_arrays_ |= std::holds_alternative<array>(entry);
    }
    if (ellipses > 1) fail(kOp, "An index can have only one ellipsis.");
    if (remaining < 0) {
      fail(kOp, "Too many indices: ", a.ndim() - remaining, " for shape ", a.shape(), ".");
    }

    for (const Index& entry : entries) {
      const size_t arrays_before = indices_.size();
      if (const auto* range = std::get_if<Slice>(&entry)) {
        add_slice(*range);
      } else if (const auto* position = std::get_if<int64_t>(&entry)) {
        add_integer(*position);
      } else if (const auto* values = std::get_if<array>(&entry)) {
        values->dtype() == bool_ ? add_mask(*values) : add_array(*values);
      } else if (std::holds_alternative<NewAxisTag>(entry)) {
        new_axes_.push_back(static_cast<int>(shape_.size()));
        shape_.push_back(1);
      } else if (remaining == 0) {
        continue;  // As in MLX but not NumPy, an ellipsis for no axes does not part index arrays.
      } else {
        for (; remaining > 0; --remaining) add_slice({});
      }
      note_entry(indices_.size() > arrays_before);
    }
    for (; remaining > 0; --remaining) add_slice({});
  }

  array read() const {
    const array part = sliced();
    if (has_arrays_) return addressing().read(part);
    if (drops_axes_) return reshape(part, shape_);
    return new_axes_.empty() ? part : expand_dims(part, new_axes_);
  }

  array write(const array& values, ScatterMode mode) const {
    if (!has_arrays_) return slice_update(table_, combined(values, mode), starts_, stops_, steps_);
    const array part = sliced();
    const Addressing places = addressing();
    const array updated = places.write(part, fit_values(kOp, values, places.domain(part)), mode);
    return is_partial_ ? slice_update(table_, updated, starts_, stops_, steps_) : updated;
  }

 private:
  static int axes_used_by(const Index& entry) {
    if (const auto* values = std::get_if<array>(&entry)) {
      return values->dtype() == bool_ ? values->ndim() : 1;
    }
    return std::holds_alternative<Slice>(entry) || std::holds_alternative<int64_t>(entry) ? 1 : 0;
  }

  /// Index arrays put their axes where they stand, or first if they stand apart.
  void note_entry(bool is_array) {
    if (is_array) arrays_at_ = past_arrays_ ? 0 : std::ssize(shape_);
    past_arrays_ |= met_arrays_ && !is_array;
    met_arrays_ |= is_array;
  }

  int next_axis() const { return static_cast<int>(starts_.size()); }

  /// Takes `count` entries of the next axis. `source` is its place in `shape_`, if it has one.
  void add_axis(int64_t start, int64_t count, int64_t step, int64_t source) {
    const int64_t length = free_shape(table_)[next_axis()];
    const int64_t stop = start + count * step;
    starts_.push_back(start);
    stops_.push_back(stop < 0 ? -length - 1 : stop);
    steps_.push_back(step);
    counts_.push_back(count);
    sources_.push_back(source);
    is_partial_ |= count != length || step != 1;
  }

  void add_slice(const Slice& range) {
    if (range.step == 0) fail(kOp, "A slice's step cannot be zero.");
    const bool forward = range.step > 0;
    const bool is_whole = range.step == 1 && range.start.value_or(0) == 0 &&
                          range.stop.value_or(INT64_MAX) == INT64_MAX;
    const int64_t length = (is_whole ? free_shape(table_) : table_.shape())[next_axis()];
    const int64_t lowest = forward ? 0 : -1;
    const auto place = [&](int64_t bound) {
      return std::clamp(bound < 0 ? bound + length : bound, lowest, length + lowest);
    };
    const int64_t start = place(range.start.value_or(forward ? 0 : INT64_MAX));
    const int64_t stop = place(range.stop.value_or(forward ? INT64_MAX : INT64_MIN));
    const int64_t step = std::clamp(range.step, -length - 1, length + 1);
    const int64_t span = std::max<int64_t>(0, forward ? stop - start : start - stop);
    const int64_t count = step == 1 ? span : ceil_div(span, std::abs(step));
    add_axis(count == 0 ? 0 : start, count, count > 1 ? step : 1, std::ssize(shape_));
    shape_.push_back(count);
  }

  void add_integer(int64_t index) {
    const int64_t position = normalize_index(kOp, index, next_axis(), table_.shape(next_axis()));
    // Beside index arrays an integer counts as one, which can change where their axes go.
    if (has_arrays_) return add_array(array(position));
    add_axis(position, 1, 1, op::kIndexed);
    drops_axes_ = true;
  }

  void add_array(const array& indices) {
    require_integer_indices(kOp, indices);
    require_entries(kOp, table_, next_axis(), indices);
    indices_.push_back(indices);
    add_axis(0, free_shape(table_)[next_axis()], 1, op::kIndexed);
  }

  void add_mask(const array& mask) {
    // A scalar selects, or does not, the only entry of an axis that is added for it.
    if (mask.ndim() == 0) table_ = expand_dims(table_, next_axis());
    const array flags = atleast_1d(mask);
    if (flags.shape() != dims(table_.shape(), next_axis(), next_axis() + flags.ndim())) {
      fail(kOp, "A mask of shape ", mask.shape(), " does not match shape ", table_.shape(),
           " from axis ", next_axis(), " on.");
    }
    for (const array& positions : true_positions("boolean index", flags)) add_array(positions);
  }

  array sliced() const { return is_partial_ ? slice(table_, starts_, stops_, steps_) : table_; }

  Addressing addressing() const {
    Shape index_shape;
    for (const array& index : indices_) {
      index_shape = broadcast_shapes(kOp, index_shape, free_shape(index));
    }
    const int added = static_cast<int>(index_shape.size());
    const int others = static_cast<int>(shape_.size());
    Addressing result{others + added, sources_, {}};
    for (int64_t& source : result.sources) source += source >= arrays_at_ ? added : 0;
    for (const array& index : indices_) {
      result.indices.push_back(with_trailing_axes(index, others - static_cast<int>(arrays_at_)));
    }
    return result;
  }

  /// The slice's new contents, when there are no index arrays.
  array combined(const array& values, ScatterMode mode) const {
    // In the order of ScatterMode, after `assign`.
    static constexpr std::array kCombine{add, multiply, maximum, minimum};
    array update = astype(fit_values(kOp, values, shape_), table_.dtype());
    if (update.ndim() > 0 && (drops_axes_ || !new_axes_.empty())) {
      update = reshape(broadcast_to(update, shape_), counts_);
    }
    if (mode == ScatterMode::assign) return update;
    return kCombine.at(static_cast<size_t>(mode) - 1)(sliced(), update);
  }

  array table_;
  // One entry for each axis of the table.
  Shape starts_, stops_, steps_, counts_, sources_;
  /// The result's shape, without the axes of the index arrays, which go in at `arrays_at_`.
  Shape shape_;
  Axes new_axes_;
  Inputs indices_;
  int64_t arrays_at_ = 0;
  bool has_arrays_ = false;
  bool met_arrays_ = false;
  bool past_arrays_ = false;
  bool is_partial_ = false;
  bool drops_axes_ = false;
};

}  // namespace

array index(const array& a, const Indices& indices) { return Selection(a, indices).read(); }

array index_update(const array& a, const Indices& indices, const array& values, ScatterMode mode) {
  // A lone mask need not be evaluated, so this form also works under compile and vmap.
  const array* lone = indices.size() == 1 ? std::get_if<array>(indices.data()) : nullptr;
  if (lone != nullptr && lone->dtype() == bool_ && mode == ScatterMode::assign) {
    return masked_scatter(a, *lone, values);
  }
  const array result = Selection(a, indices).write(values, mode);
  // Only a scalar mask adds an axis.
  return result.ndim() == a.ndim() ? result : reshape(result, a.shape());
}

}  // namespace brazen
