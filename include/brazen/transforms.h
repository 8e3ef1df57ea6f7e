#pragma once

// Transforms of functions on arrays. They compose in any order and to any depth.

#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "brazen/array.h"

namespace brazen {

using Function = std::function<Arrays(const Arrays&)>;

/// The outputs at `primals`, and for each primal the product of `cotangents` with the Jacobian.
std::pair<Arrays, Arrays> vjp(const Function& function, const Arrays& primals,
                              const Arrays& cotangents);

/// The outputs at `primals`, and for each output the product of the Jacobian with `tangents`.
std::pair<Arrays, Arrays> jvp(const Function& function, const Arrays& primals,
                              const Arrays& tangents);

/// A function that gives the outputs, and the gradient of the first, a scalar, for each argument.
std::function<std::pair<Arrays, Arrays>(const Arrays&)> value_and_grad(Function function);

/// A function that gives the gradient of a scalar function for each argument.
Function grad(std::function<array(const Arrays&)> function);
std::function<array(const array&)> grad(std::function<array(const array&)> function);

/// An axis for each array, or none for an array that is the same across the batch.
using BatchAxes = std::vector<std::optional<int>>;

/// Applies `function` to each slice of the inputs along `in_axes`, and stacks each output on its
/// entry of `out_axes`. That list is read after `function` has run. An empty list means axis 0.
Arrays vmap(const Function& function, const Arrays& inputs, const BatchAxes& in_axes,
            const BatchAxes& out_axes);
/// The same, as a function of the inputs.
Function vmap(Function function, BatchAxes in_axes = {}, BatchAxes out_axes = {});

/// The graphs that one function has built, so that it need not run again for like arguments.
class CompileCache {
 public:
  struct Result {
    Arrays outputs;
    /// Whatever else the caller wants back when the graph is reused.
    std::shared_ptr<const void> notes = nullptr;
    bool reusable = true;
  };

  /// If `shapeless`, a graph serves other shapes too, provided that the function read no shape and
  /// used no op that fixes one. Otherwise each shape has its own graph.
  explicit CompileCache(bool shapeless = false);

  /// `key` stands for everything but `inputs` that the function's graph depends on.
  Result call(const std::function<Result(const Arrays&)>& function, Arrays inputs,
              std::string_view key = {}) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// A function that runs `function` once for each kind of arguments, and then repeats its graph.
Function compile(Function function, bool shapeless = false);

/// Compilation starts enabled, unless BRAZEN_DISABLE_COMPILE or MLX_DISABLE_COMPILE is set.
void set_compile_enabled(bool enabled);
bool compile_enabled();

/// A function whose intermediate values are not kept for its gradient, but computed again.
Function checkpoint(Function function);

/// Rules that replace a function's own. Any may be left empty.
struct CustomRules {
  std::function<Arrays(const Arrays& primals, const Arrays& cotangents, const Arrays& outputs)> vjp;
  /// A tangent that is zero is empty.
  std::function<Arrays(const Arrays& primals, const std::vector<OptionalArray>& tangents)> jvp;
  /// Gives the outputs and their batch axes.
  std::function<std::pair<Arrays, BatchAxes>(const Arrays& inputs, const BatchAxes& axes)> vmap;
};

/// `function` with those rules. Arrays that it captures count as constants.
Function custom_function(Function function, CustomRules rules);

}  // namespace brazen
