// Einstein summation, as a sequence of pairwise products.

#include "brazen/einsum.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "brazen/elementwise.h"
#include "brazen/matmul.h"
#include "brazen/matrix.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "core/error.h"
#include "core/layout.h"

namespace brazen {
namespace {

/// A character for each axis. The axes under an ellipsis get codes below the letters, counted from
/// the right so that they broadcast.
using Labels = std::string;
constexpr char kLastUnlabelled = 'A' - 1;
static_assert(kLastUnlabelled >= kMaxDims);

// Choosing the order of products takes time with the cube of their number.
constexpr size_t kMaxOperands = 512;

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

/// The distinct labels that are, or are not, in `other`.
Labels select(const Labels& labels, const Labels& other, bool present) {
  Labels result;
  for (const char label : labels) {
    if (has(other, label) == present && !has(result, label)) result += label;
  }
  return result;
}
Labels shared(const Labels& labels, const Labels& other) { return select(labels, other, true); }
Labels without(const Labels& labels, const Labels& other) { return select(labels, other, false); }
Labels distinct(const Labels& labels) { return without(labels, ""); }

Labels unlabelled(int64_t count) {
  Labels labels;
  while (count-- > 0) labels += static_cast<char>(kLastUnlabelled - count);
  return labels;
}

/// The subscripts of one operand or of the output.
struct Subscript {
  explicit Subscript(std::string_view text) : ellipsis(text.find("...")), letters(text) {
    if (has_ellipsis()) letters.erase(ellipsis, 3);
    for (const char c : letters) {
      if ((c < 'a' || c > 'z') && (c < 'A' || c > 'Z')) {
        fail("einsum", "Subscripts must be letters and at most one ellipsis, unlike '", text, "'.");
      }
    }
  }
  bool has_ellipsis() const { return ellipsis != std::string_view::npos; }
  Labels expanded(int64_t hidden) const {
    return has_ellipsis() ? Labels(letters).insert(ellipsis, unlabelled(hidden)) : letters;
  }

  size_t ellipsis;
  std::string letters;
};

/// Checked subscripts, with the length of each label.
class Equation {
 public:
  Equation(std::string_view subscripts, const Arrays& operands) {
    if (operands.size() > kMaxOperands) {
      fail("einsum", "There are ", operands.size(), " operands, and the limit is ", kMaxOperands,
           ".");
    }
    std::string text(subscripts);
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    std::string_view rest = std::string_view(text).substr(0, arrow);
    if (const auto terms = std::ranges::count(rest, ',') + 1; terms != std::ssize(operands)) {
      fail("einsum", "'", subscripts, "' names ", terms, " operand(s), but there are ",
           operands.size(), ".");
    }
    lengths_.fill(1);
    for (const array& operand : operands) {
      const std::string_view term = rest.substr(0, rest.find(','));
      add_input(term, operand.shape());
      rest.remove_prefix(std::min(rest.size(), term.size() + 1));
    }
    arrow == std::string::npos ? infer_output() : set_output(text.substr(arrow + 2));
  }

  int64_t length(char label) const { return lengths_[static_cast<unsigned char>(label)]; }
  Shape shape(const Labels& labels) const {
    Shape result;
    for (const char label : labels) result.push_back(length(label));
    return result;
  }
  /// As a double, because a contraction that is never run may be of any size.
  double size(const Labels& labels) const {
    double count = 1;
    for (const char label : distinct(labels)) count *= static_cast<double>(length(label));
    return count;
  }
  /// The multiplications and additions that reduce `terms` operands with `labels` to `kept`.
  double cost(const Labels& labels, const Labels& kept, size_t terms) const {
    const size_t additions = without(labels, kept).empty() ? 0 : 1;
    return size(labels) * static_cast<double>(std::max<size_t>(1, terms - 1) + additions);
  }

  std::vector<Labels> inputs;
  Labels output;
  Labels all;  ///< The inputs' labels, end to end.

 private:
  void add_input(std::string_view term, const Shape& shape) {
    const Subscript subscript(term);
    const int64_t hidden = std::ssize(shape) - std::ssize(subscript.letters);
    if (hidden < 0 || (hidden > 0 && !subscript.has_ellipsis())) {
      fail("einsum", "The subscripts '", term, "' do not suit operand ", inputs.size(),
           ", of shape ", shape, ".");
    }
    hidden_ = std::max(hidden_, hidden);
    const Labels labels = subscript.expanded(hidden);
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      if (shape[axis] != shape[labels.find(labels[axis])]) {
        fail("einsum", "Axes with one label in '", term, "' differ in shape ", shape, ".");
      }
      int64_t& known = lengths_[static_cast<unsigned char>(labels[axis])];
      if (known == 1) known = shape[axis];
      if (shape[axis] != 1 && shape[axis] != known) {
        fail("einsum", "Cannot broadcast axis ", axis, " of operand ", inputs.size(), ", of shape ",
             shape, ", to length ", known, ".");
      }
    }
    inputs.push_back(labels);
    all += labels;
  }

  void infer_output() {
    for (const char label : all) {
      if (label <= kLastUnlabelled || std::ranges::count(all, label) == 1) output += label;
    }
    output = distinct(output);
    std::ranges::sort(output);
  }

  void set_output(std::string_view term) {
    output = Subscript(term).expanded(hidden_);
    if (distinct(output) != output) fail("einsum", "The output '", term, "' repeats a label.");
    if (const Labels unknown = without(output, all); !unknown.empty()) {
      fail("einsum", "The output has '", unknown, "', which no operand has.");
    }
  }

  std::array<int64_t, 128> lengths_{};
  int64_t hidden_ = 0;
};

struct Step {
  int first, second;
  Labels involved, kept;
  double cost;
};

/// Replaces a step's two entries of a list with its result.
template <class T>
void apply(const Step& step, std::vector<T>& list, T result) {
  list.erase(list.begin() + step.second);
  list.erase(list.begin() + step.first);
  list.push_back(std::move(result));
}

/// Greedily takes the pair that frees the most memory, leaving outer products for last.
std::vector<Step> plan(const Equation& equation) {
  std::vector<Labels> terms = equation.inputs;
  std::vector<Step> steps;
  while (terms.size() > 1) {
    std::optional<Step> best;
    std::tuple<bool, double, double> best_rank;
    std::array<int64_t, 128> uses{};
    for (const Labels& term : terms) {
      for (const unsigned char label : distinct(term)) ++uses[label];
    }
    for (const unsigned char label : equation.output) ++uses[label];
    for (int i = 0; i < std::ssize(terms); ++i) {
      for (int j = i + 1; j < std::ssize(terms); ++j) {
        const Labels involved = distinct(terms[i] + terms[j]);
        Labels kept = involved;
        std::erase_if(kept, [&](char label) {
          return uses[static_cast<unsigned char>(label)] ==
                 has(terms[i], label) + has(terms[j], label);
        });
        const double cost = equation.cost(involved, kept, 2);
        const std::tuple rank{
            shared(terms[i], terms[j]).empty(),
            equation.size(kept) - equation.size(terms[i]) - equation.size(terms[j]), cost};
        if (!best || rank < best_rank) {
          best = {i, j, involved, kept, cost};
          best_rank = rank;
        }
      }
    }
    steps.push_back(best.value());
    apply(steps.back(), terms, steps.back().kept);
  }
  return steps;
}

/// An array with a distinct label on each axis, and no axis that is yet to be broadcast.
struct Term {
  static Term of(array value, Labels labels, const Equation& equation) {
    for (size_t axis = 0; axis < labels.size();) {
      const char label = labels[axis];
      const int index = static_cast<int>(axis);
      if (value.shape(index) != equation.length(label)) {
        value = squeeze(value, index);
        labels.erase(axis, 1);
      } else if (const size_t again = labels.find(label, axis + 1); again != Labels::npos) {
        value = diagonal(value, 0, index, static_cast<int>(again));
        labels.erase(again, 1).erase(axis, 1).push_back(label);
      } else {
        ++axis;
      }
    }
    return {std::move(value), std::move(labels)};
  }

  Axes axes_of(const Labels& some) const {
    Axes axes;
    for (const char label : some) axes.push_back(static_cast<int>(labels.find(label)));
    return axes;
  }
  Term summed_to(const Labels& kept) const {
    const Labels dropped = without(labels, kept);
    return {dropped.empty() ? value : sum(value, axes_of(dropped)), shared(labels, kept)};
  }
  /// The axes in that order, with one of length 1 for each label that it lacks.
  array arranged(const Labels& order) const {
    Axes missing;
    for (int axis = 0; axis < std::ssize(order); ++axis) {
      if (!has(labels, order[axis])) missing.push_back(axis);
    }
    const array ordered = transpose(value, axes_of(shared(order, labels)));
    return missing.empty() ? ordered : expand_dims(ordered, missing);
  }

  array value;
  Labels labels;
};

Term contract(const Term& first, const Term& second, const Labels& kept, const Equation& equation) {
  const Term a = first.summed_to(kept + second.labels);
  const Term b = second.summed_to(kept + first.labels);
  const Labels summed = without(a.labels, kept);
  if (summed.empty() || !is_inexact(a.value.dtype())) {
    const Labels order = distinct(a.labels + b.labels);
    // Narrow integers have a wider sum, so their products must not wrap before it.
    const Dtype dtype = summed.empty() ? a.value.dtype() : sum(a.value).dtype();
    return Term{astype(a.arranged(order), dtype) * b.arranged(order), order}.summed_to(kept);
  }
  const Labels batch = without(shared(a.labels, b.labels), summed);
  const Labels rows = without(a.labels, b.labels);
  const Labels columns = without(b.labels, a.labels);
  const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
    const Shape last = {product(equation.shape(down)), product(equation.shape(across))};
    return reshape(term.arranged(batch + down + across), join(equation.shape(batch), last));
  };
  const Labels order = batch + rows + columns;
  return {reshape(matmul(matrices(a, rows, summed), matrices(b, summed, columns)),
                  equation.shape(order)),
          order};
}

std::string count_text(double count) {
  return count < 0x1p63 ? cat(static_cast<int64_t>(count)) : cat(count);
}

}  // namespace

array einsum(std::string_view subscripts, const Arrays& operands) {
  const Equation equation(subscripts, operands);
  Dtype dtype = operands[0].dtype();
  for (const array& operand : operands) dtype = promote_types(dtype, operand.dtype());
  std::vector<Term> terms;
  terms.reserve(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    terms.push_back(Term::of(astype(operands[i], dtype), equation.inputs[i], equation));
  }
  for (const Step& step : plan(equation)) {
    apply(step, terms, contract(terms[step.first], terms[step.second], step.kept, equation));
  }
  return terms[0].summed_to(equation.output).arranged(equation.output);
}

std::pair<std::vector<Axes>, std::string> einsum_path(std::string_view subscripts,
                                                      const Arrays& operands) {
  const Equation equation(subscripts, operands);
  const size_t naive_scaling = distinct(equation.all).size();
  const double naive_cost = equation.cost(equation.all, equation.output, operands.size());
  std::vector<Axes> path;
  size_t scaling = 0;
  double cost = 0;
  for (const Step& step : plan(equation)) {
    path.push_back({step.first, step.second});
    scaling = std::max(scaling, step.involved.size());
    cost += step.cost;
  }
  if (path.empty()) {
    path.push_back({0});
    scaling = naive_scaling;
    cost = naive_cost;
  }
  return {path,
          cat("  Complete contraction:  ", subscripts, "\n         Naive scaling:  ", naive_scaling,
              "\n     Optimized scaling:  ", scaling, "\n      Naive FLOP count:  ",
              count_text(naive_cost), "\n  Optimized FLOP count:  ", count_text(cost), "\n")};
}

}  // namespace brazen
