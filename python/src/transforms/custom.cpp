// `custom_function` and `checkpoint`.

#include "array/array_object.h"
#include "array/retire.h"
#include "brazen/creation.h"
#include "transforms/transformed.h"

namespace brazen::python {
namespace {

/// The Python side of one call, which its rules need whenever a transform meets it.
struct CustomCall {
  nb::object function, vjp, jvp, vmap;
  nb::object arguments;  // The outline of (args, kwargs).
  nb::object result;     // The outline of the result.

  auto objects() { return std::array{&function, &vjp, &jvp, &vmap, &arguments, &result}; }

  /// A rule gets a lone argument bare, and several as a tuple.
  static nb::object bare(const nb::object& args) { return nb::len(args) == 1 ? args[0] : args; }

  /// The positional arguments, with each array replaced by an item of `items`.
  template <class Items>
  nb::object positional(const Items& items) const {
    auto next = items.begin();
    return bare(map_tree(arguments[0], [&](nb::handle leaf) {
      return as_array(leaf) ? nb::cast(*next++) : nb::none();
    }));
  }

  /// A vjp rule may answer for each argument, whether it is an array or not, and give None for
  /// zero.
  Arrays cotangents_in(const nb::object& answer, const Arrays& primals) const {
    const nb::object args = arguments[0];
    const bool by_argument =
        nb::len(args) > 1 && is_list_or_tuple(answer) && nb::len(answer) == nb::len(args);
    if (!by_argument) return tree_arrays(answer);
    Arrays found;
    for (size_t i = 0; i < nb::len(args); ++i) {
      const size_t count = tree_arrays(args[i]).size();
      if (count == 0) continue;
      for (const array& cotangent : tree_arrays(answer[i])) found.push_back(cotangent);
      for (size_t n = 0; answer[i].is_none() && n < count && found.size() < primals.size(); ++n) {
        found.push_back(zeros_like(primals[found.size()]));
      }
    }
    return found;
  }

  nb::object call_rule(nb::handle rule, const Arrays& primals, const nb::tuple& more) const {
    const nb::object rebuilt = rebuild_tree(arguments, primals.begin());
    return rule(bare(rebuilt[0]), *more, **nb::object(rebuilt[1]));
  }
};

int traverse_call(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  for (const nb::object* held : nb::inst_ptr<CustomCall>(self)->objects()) Py_VISIT(held->ptr());
  return 0;
}

/// How a graph refers to a call. See RuleKeeper.
class WeakCall {
 public:
  explicit WeakCall(nb::handle call) : reference_(share_across_threads(nb::weakref(call))) {}

  CustomCall* operator->() const {
    const nb::object call = (*reference_)();
    if (call.is_none()) throw std::runtime_error("[custom_function] The call's rules are gone.");
    return nb::inst_ptr<CustomCall>(call);
  }

 private:
  std::shared_ptr<nb::weakref> reference_;
};

CustomRules rules_of(const WeakCall& call) {
  CustomRules rules;
  if (!call->vjp.is_none()) {
    rules.vjp = [call](const Arrays& primals, const Arrays& cotangents, const Arrays& outputs) {
      const nb::tuple results = nb::make_tuple(rebuild_tree(call->result, cotangents.begin()),
                                               rebuild_tree(call->result, outputs.begin()));
      return call->cotangents_in(call->call_rule(call->vjp, primals, results), primals);
    };
  }
  if (!call->jvp.is_none()) {
    rules.jvp = [call](const Arrays& primals, const std::vector<OptionalArray>& tangents) {
      return tree_arrays(
          call->call_rule(call->jvp, primals, nb::make_tuple(call->positional(tangents))));
    };
  }
  if (!call->vmap.is_none()) {
    rules.vmap = [call](const Arrays& inputs, const BatchAxes& axes) {
      const nb::object pair =
          call->call_rule(call->vmap, inputs, nb::make_tuple(call->positional(axes)));
      if (!PyTuple_Check(pair.ptr()) || nb::len(pair) != 2) {
        refuse("custom_function", "The vmap rule must return a pair: the outputs and their axes.");
      }
      return std::pair(tree_arrays(pair[0]), axes_for_tree(pair[0], pair[1]));
    };
  }
  return rules;
}

/// Keeps its function and rules in the instance's dict, where the collector sees them.
struct CustomFunction {};

nb::object call_custom(nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
  const nb::tuple arguments = nb::make_tuple(args, kwargs);
  const nb::object held = nb::cast(CustomCall{self.attr("__wrapped__"),
                                              self.attr("_vjp"),
                                              self.attr("_jvp"),
                                              self.attr("_vmap"),
                                              tree_outline(arguments),
                                              {}});
  RuleKeeper::keep(held);
  const WeakCall call(held);
  const CustomRules rules = rules_of(call);
  if (!rules.vjp && !rules.jvp && !rules.vmap) return call->function(*args, **kwargs);
  const auto run = [call](const Arrays& inputs) {
    const nb::object result = call_with(call->function, call->arguments, inputs.begin());
    call->result = tree_outline(result);
    return tree_arrays(result);
  };
  const Arrays outputs = custom_function(run, rules)(tree_arrays(arguments));
  return rebuild_tree(call->result, outputs.begin());
}

nb::object call_checkpointed(nb::handle function, const nb::args& args, const nb::kwargs& kwargs) {
  const nb::tuple arguments = nb::make_tuple(args, kwargs);
  nb::object result;
  const auto run = [&](const Arrays& inputs) {
    result = call_with(function, arguments, inputs.begin());
    return tree_arrays(result);
  };
  const Arrays outputs = checkpoint(run)(tree_arrays(arguments));
  return rebuild_tree(result, outputs.begin());
}

void bind_custom(nb::module_& core) {
  // A cycle through a call also passes through a keeper's list, where the collector can cut it.
  const PyType_Slot slots[] = {slot(Py_tp_traverse, traverse_call), {}};
  const nb::class_<CustomCall> call_class(core, "_CustomCall", nb::type_slots(slots),
                                          nb::is_weak_referenceable());
  nb::class_<CustomFunction> custom(
      core, "custom_function", nb::dynamic_attr(),
      "A function whose `vjp`, `jvp` and `vmap` decorators replace its rules.");
  custom.def(
      "__init__",
      [](nb::pointer_and_handle<CustomFunction> self, const nb::callable& function) {
        nb::module_::import_("functools")
            .attr("update_wrapper")(self.h, function, "updated"_a = nb::tuple());
        for (const char* name : {"_vjp", "_jvp", "_vmap"}) self.h.attr(name) = nb::none();
      },
      "f"_a);
  custom.def("__call__",
             [](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) -> nb::any {
               return nb::borrow<nb::any>(call_custom(self, args, kwargs));
             });
  const std::pair<const char*, const char*> rules[] = {
      {"_vjp",
       "Sets the rule `f(primals, cotangents, outputs)`, which gives the primals' cotangents."},
      {"_jvp", "Sets the rule `f(primals, tangents)`, which gives the outputs' tangents."},
      {"_vmap", "Sets the rule `f(inputs, axes)`, which gives the outputs and their axes."}};
  for (const auto& rule : rules) {
    const auto set_rule = [attribute = rule.first](nb::handle self, const nb::callable& function) {
      self.attr(attribute) = function;
      return nb::borrow<AnyFunction>(self);
    };
    custom.def(rule.first + 1, set_rule, "f"_a, rule.second);
  }

  core.def(
      "checkpoint",
      [](const nb::callable& function) {
        static const nb::handle body = python_function(call_checkpointed);
        return wrap(body, function);
      },
      "fun"_a,
      "A function whose intermediate values are computed again for its gradient, not kept.");
}

const Bindings kCustom(bind_custom);

}  // namespace

nb::list RuleKeeper::open() {
  static const nb::handle keepers = nb::list().release();
  return nb::borrow<nb::list>(keepers);
}

RuleKeeper::~RuleKeeper() {
  PyObject* keepers = open().ptr();
  for (Py_ssize_t i = PyList_GET_SIZE(keepers); i-- > 0;) {
    if (PyList_GET_ITEM(keepers, i) == kept_.ptr()) PyList_SetSlice(keepers, i, i + 1, nullptr);
  }
}

void RuleKeeper::keep(nb::handle object) {
  for (const nb::handle kept : open()) nb::borrow<nb::list>(kept).append(object);
}

}  // namespace brazen::python
