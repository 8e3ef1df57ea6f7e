#include <cstring>

#include "array/array_object.h"
#include "brazen/random.h"
#include "ops/random_state.h"
#include "transforms/transformed.h"

namespace brazen::python {
namespace {

/// Spells out a tree's structure and constants. Each item starts with its kind and its length, so
/// that different trees never give the same text: 0 is not 0.0, and True is not 1.
class KeyWriter {
 public:
  /// Constants in captured state are left out: a counter there would need a graph for each call.
  TreeVisitor visitor(bool with_constants) {
    const auto on_key = [this](nb::handle key) {
      if (!add_constant(key)) add_text('k', nb::repr(key));
    };
    const auto on_leaf = [this, with_constants](nb::handle leaf, nb::handle, nb::handle) {
      if (as_array(leaf) != nullptr) return add('a', 0);
      if (with_constants && !add_constant(leaf)) {
        refuse("compile",
               std::string(
                   "Arguments must be trees of arrays, numbers, strings and None, but one is ") +
                   nb::inst_name(leaf).c_str() + ".");
      }
    };
    const auto on_container = [this, with_constants](nb::handle container) {
      add_container(container);
      add_attributes(container, with_constants);
    };
    return {.leaf = on_leaf, .container = on_container, .key = on_key};
  }

  std::string_view text() const { return {text_.data(), size_}; }

 private:
  /// Appending to a string would take several times as long, and this runs at every call.
  char* extend(size_t bytes) {
    if (size_ + bytes > text_.size()) text_.resize(2 * (size_ + bytes));
    return text_.data() + std::exchange(size_, size_ + bytes);
  }

  void add(char kind, int64_t number) {
    char* item = extend(1 + sizeof(number));
    *item = kind;
    std::memcpy(item + 1, &number, sizeof(number));
  }

  void add_text(char kind, nb::handle text) {
    const auto view = nb::cast<std::string_view>(text);
    add(kind, std::ssize(view));
    std::memcpy(extend(view.size()), view.data(), view.size());
  }

  bool add_constant(nb::handle value) {
    PyObject* object = value.ptr();
    if (PyFloat_Check(object)) {
      add('f', std::bit_cast<int64_t>(PyFloat_AsDouble(object)));
    } else if (PyUnicode_Check(object)) {
      add_text('s', value);
    } else if (value.is_none() || PyLong_Check(object)) {
      add_text('r', nb::repr(value));
    } else {
      return false;
    }
    return true;
  }

  void add_container(nb::handle container) {
    add('t', reinterpret_cast<intptr_t>(container.type().ptr()));
    add('n', static_cast<int64_t>(nb::len(container)));
  }

  /// Flags always count, since one says whether a Module is training.
  void add_attributes(nb::handle container, bool with_constants) {
    const nb::object attributes = attributes_of(container);
    if (attributes.is_none()) return;
    for (const auto [name, value] : nb::borrow<nb::dict>(attributes)) {
      if (PyBool_Check(value.ptr())) {
        add('b', value.ptr() == Py_True);
      } else if (!with_constants || !add_constant(value)) {
        continue;
      }
      add_constant(name);
    }
  }

  std::string text_ = std::string(2048, 0);
  size_t size_ = 0;
};

/// Puts placeholders into captured state while the function is traced.
class Substitution {
 public:
  Substitution(nb::handle state, Arrays::const_iterator first) : slots_(state) {
    slots_.write(Arrays(first, first + std::ssize(slots_)).begin());
  }
  Substitution(const Substitution&) = delete;
  Substitution& operator=(const Substitution&) = delete;
  ~Substitution() {
    try {
      slots_.restore();
    } catch (nb::python_error& error) {  // The function shortened a list that it captured.
      error.discard_as_unraisable("compile");
    }
  }

 private:
  const TreeSlots slots_;
};

/// Captured state as it was, since a trace that fails would leave placeholders in it for good.
class Snapshot {
 public:
  explicit Snapshot(nb::handle tree) {
    const auto on_leaf = [this](nb::handle leaf, nb::handle, nb::handle) {
      if (const array* held = as_array(leaf)) leaves_.emplace_back(nb::borrow(leaf), *held);
    };
    const auto on_container = [this](nb::handle container) {
      if (PyList_Check(container.ptr())) {
        lists_.emplace_back(nb::borrow(container), nb::tuple(container));
      } else if (PyDict_Check(container.ptr())) {
        dicts_.emplace_back(nb::borrow(container), nb::borrow<nb::dict>(container).items());
      }
    };
    walk_tree(tree, {.leaf = on_leaf, .container = on_container});
  }

  void restore() const {
    random::resume_state(key_);
    for (const auto& [leaf, value] : leaves_) *as_array(leaf) = value;
    for (const auto& [list, members] : lists_) {
      list.attr("clear")();
      list.attr("extend")(members);
    }
    for (const auto& [dict, items] : dicts_) {
      dict.attr("clear")();
      for (const nb::handle item : items) dict[nb::object(item[0])] = nb::object(item[1]);
    }
  }

 private:
  array key_ = random::state();
  std::vector<std::pair<nb::object, array>> leaves_;
  std::vector<std::pair<nb::object, nb::object>> lists_, dicts_;
};

/// A function's graphs. The Python objects that they need are in their notes, which the collector
/// sees, since any of those may refer to the compiled function.
struct Graphs {
  struct Notes {
    nb::object result;  ///< Its outline.
    nb::object rules;   ///< What a RuleKeeper kept.
  };

  std::shared_ptr<const Notes> add_notes(Notes added) {
    std::erase_if(notes, [](const auto& each) { return each.expired(); });
    auto shared = std::make_shared<const Notes>(std::move(added));
    notes.push_back(shared);
    return shared;
  }

  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    for (const auto& each : nb::inst_ptr<Graphs>(self)->notes) {
      if (const auto held = each.lock()) {
        Py_VISIT(held->result.ptr());
        Py_VISIT(held->rules.ptr());
      }
    }
    return 0;
  }

  CompileCache cache;
  std::vector<std::weak_ptr<const Notes>> notes;
};

/// `captured` is the pair of trees (inputs, outputs).
nb::object call_compiled(nb::handle function, Graphs& graphs, nb::tuple captured,
                         const nb::args& args, const nb::kwargs& kwargs) {
  if (!compile_enabled()) return function(*args, **kwargs);
  const nb::tuple arguments = nb::make_tuple(args, kwargs);
  KeyWriter key;
  walk_tree(arguments, key.visitor(true));
  TreeSlots state_read(captured[0], key.visitor(false));
  // Most functions read and write the same state.
  std::optional<TreeSlots> other_state;
  if (!captured[1].is(captured[0])) other_state.emplace(captured[1], key.visitor(false));
  const auto state_written = [&]() -> const TreeSlots& {
    return other_state ? *other_state : state_read;
  };

  Arrays inputs = tree_arrays(arguments);
  const auto argument_count = std::ssize(inputs);
  state_read.move_arrays_to(inputs);

  std::optional<Snapshot> before;
  const auto trace = [&](const Arrays& placeholders) {
    before.emplace(captured);
    const Substitution substitution(captured[0], placeholders.begin() + argument_count);
    const RuleKeeper keeper;
    const nb::object result = call_with(function, arguments, placeholders.begin());
    // An optimizer's first step adds to its state, which repeating the graph would not do.
    const size_t count_before = state_written().size();
    other_state.emplace(captured[1]);
    CompileCache::Result traced{tree_arrays(result),
                                graphs.add_notes({tree_outline(result), keeper.kept()}),
                                state_written().size() == count_before};
    other_state->move_arrays_to(traced.outputs);
    return traced;
  };
  CompileCache::Result result;
  try {
    result = graphs.cache.call(trace, std::move(inputs), key.text());
  } catch (...) {
    if (before) before->restore();
    throw;
  }
  state_written().write(result.outputs.end() - static_cast<ptrdiff_t>(state_written().size()));
  const auto& notes = *static_cast<const Graphs::Notes*>(result.notes.get());
  RuleKeeper::keep(notes.rules);
  return rebuild_tree(notes.result, result.outputs.begin());
}

/// Otherwise a function with dropout would draw the same numbers in every call.
nb::object with_random_state(nb::handle tree) {
  const nb::object state = nb::cast(RandomState{});
  return tree.is_none() ? state : nb::make_tuple(tree, state);
}

void bind_compile(nb::module_& core) {
  const PyType_Slot slots[] = {slot(Py_tp_traverse, Graphs::traverse), {}};
  const nb::class_<Graphs> graphs_class(core, "_Graphs", nb::type_slots(slots));
  core.def(
      "compile",
      [](const nb::callable& function, nb::handle inputs, nb::handle outputs, bool shapeless) {
        static const nb::handle body = python_function(call_compiled);
        const nb::object read = with_random_state(inputs);
        return wrap(body, function, Graphs{CompileCache(shapeless)},
                    nb::make_tuple(read, outputs.is(inputs) ? read : with_random_state(outputs)));
      },
      "fun"_a, "inputs"_a = nb::none(), "outputs"_a = nb::none(), "shapeless"_a = false,
      "A function that runs `fun` once for each kind of arguments, and then repeats its graph. "
      "`inputs` and `outputs` are trees of state that it reads and writes.");
  core.def(
      "disable_compile", [] { set_compile_enabled(false); },
      "Makes compiled functions run as they are written.");
  core.def("enable_compile", [] { set_compile_enabled(true); }, "Undoes `disable_compile`.");
}

const Bindings kCompile(bind_compile);

}  // namespace
}  // namespace brazen::python
