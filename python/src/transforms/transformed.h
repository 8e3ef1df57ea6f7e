#pragma once

// What the bindings of the transforms share.

#include <stdexcept>
#include <string>

#include "brazen/transforms.h"
#include "tree.h"

namespace brazen::python {

/// The type that stubs show for a transformed function.
using AnyFunction = nb::typed<nb::callable, nb::ellipsis, nb::any>;

[[noreturn]] inline void refuse(const char* op, const std::string& message) {
  throw std::invalid_argument(std::string("[") + op + "] " + message);
}

/// A callable that runs `body(function, settings..., *args, **kwargs)` and has the name and the
/// documentation of `function`. It is a functools.partial, so the collector sees what it holds.
template <class... Settings>
AnyFunction wrap(nb::handle body, const nb::callable& function, const Settings&... settings) {
  const nb::module_ functools = nb::module_::import_("functools");
  const nb::object wrapper = functools.attr("partial")(body, function, settings...);
  functools.attr("update_wrapper")(wrapper, function, "updated"_a = nb::tuple());
  return nb::borrow<AnyFunction>(wrapper);
}

/// A Python function that is never freed, for `wrap`.
template <class Body>
nb::handle python_function(Body* body) {
  return nb::cpp_function(body).release();
}

/// Calls `function` with the pair (args, kwargs), its arrays replaced by those from `first` on.
inline nb::object call_with(nb::handle function, nb::handle arguments,
                            Arrays::const_iterator first) {
  const nb::object rebuilt = rebuild_tree(arguments, first);
  return function(*nb::object(rebuilt[0]), **nb::object(rebuilt[1]));
}

/// Keeps alive what the rules of each `custom_function` need, from its call until the transforms
/// that were open then have ended. Graphs refer to that only weakly, since the collector cannot see
/// into them, and a rule may refer to whatever owns the graph.
class RuleKeeper {
 public:
  RuleKeeper() { open().append(kept_); }
  RuleKeeper(const RuleKeeper&) = delete;
  RuleKeeper& operator=(const RuleKeeper&) = delete;
  ~RuleKeeper();

  /// For a compiled function, which uses the rules again later.
  const nb::list& kept() const { return kept_; }
  /// Gives an object to each keeper that is open.
  static void keep(nb::handle object);

 private:
  /// Of all threads, since a transformed function may hand work to another.
  static nb::list open();

  nb::list kept_;
};

/// The axis for each array of `tree`. `axes` has the tree's structure as far as it goes, and an
/// integer or None stands for everything below it.
BatchAxes axes_for_tree(nb::handle tree, nb::handle axes);

}  // namespace brazen::python
