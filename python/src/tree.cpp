#include "tree.h"

#include <stdexcept>

#include "brazen/random.h"
#include "random_state.h"

namespace brazen::python {
namespace {

/// Turns a tree that contains itself, or is absurdly deep, into a RecursionError.
struct Descent {
  Descent() {
    if (Py_EnterRecursiveCall(" in a tree of arrays") != 0) throw nb::python_error();
  }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { Py_LeaveRecursiveCall(); }
};

void walk(nb::handle tree, nb::handle parent, nb::handle key, const TreeVisitor& visitor) {
  const bool is_dict = PyDict_Check(tree.ptr());
  if (!is_dict && !is_list_or_tuple(tree)) {
    if (visitor.leaf) visitor.leaf(tree, parent, key);
    return;
  }
  const Descent descent;
  if (visitor.container) visitor.container(tree);
  if (is_dict) {
    for (const auto [name, member] : nb::borrow<nb::dict>(tree)) walk(member, tree, name, visitor);
  } else {
    size_t index = 0;
    for (const nb::handle member : tree) walk(member, tree, nb::int_(index++), visitor);
  }
}

/// An instance of a dict or list subclass, with the same attributes and no members. Its constructor
/// is not run, since a Module's builds a whole model.
nb::object empty_like(nb::handle container) {
  const nb::handle type = container.type();
  nb::object copy = type.attr("__new__")(type);
  if (nb::hasattr(container, "__dict__"))
    copy.attr("__dict__").attr("update")(container.attr("__dict__"));
  return copy;
}

}  // namespace

void walk_tree(nb::handle tree, const TreeVisitor& visitor) { walk(tree, {}, {}, visitor); }

Arrays tree_arrays(nb::handle tree, const char* op) {
  Arrays arrays;
  walk_tree(tree, {.leaf = [&](nb::handle leaf, nb::handle, nb::handle) {
              if (const array* a = as_array(leaf)) {
                arrays.push_back(*a);
              } else if (op != nullptr) {
                throw std::invalid_argument(std::string("[") + op +
                                            "] Expected only arrays, but found " +
                                            nb::inst_name(leaf).c_str() + ".");
              }
            }});
  return arrays;
}

nb::object map_tree(nb::handle tree, const std::function<nb::object(nb::handle)>& replace,
                    bool keep_types) {
  const bool is_dict = PyDict_Check(tree.ptr());
  if (!is_dict && !is_list_or_tuple(tree)) return replace(tree);
  const Descent descent;
  if (is_dict) {
    nb::object copy = keep_types && !PyDict_CheckExact(tree.ptr()) ? empty_like(tree) : nb::dict();
    for (const auto [key, member] : nb::borrow<nb::dict>(tree))
      copy[key] = map_tree(member, replace, keep_types);
    return copy;
  }
  const bool is_list = PyList_Check(tree.ptr());
  auto members = nb::borrow<nb::list>(
      keep_types && is_list && !PyList_CheckExact(tree.ptr()) ? empty_like(tree) : nb::list());
  for (const nb::handle member : tree) members.append(map_tree(member, replace, keep_types));
  if (is_list) return members;
  const bool is_named = !PyTuple_CheckExact(tree.ptr()) && nb::hasattr(tree, "_make");
  return is_named ? tree.attr("_make")(members) : nb::tuple(members);
}

nb::object rebuild_tree(nb::handle tree, Arrays::const_iterator first, bool keep_types) {
  return map_tree(
      tree, [&](nb::handle leaf) { return as_array(leaf) ? nb::cast(*first++) : nb::borrow(leaf); },
      keep_types);
}

nb::object tree_outline(nb::handle tree, bool keep_types) {
  const nb::object blank = nb::cast(array(0));
  return map_tree(
      tree, [&](nb::handle leaf) { return as_array(leaf) ? blank : nb::borrow(leaf); }, keep_types);
}

TreeSlots::TreeSlots(nb::handle tree) {
  walk_tree(tree, {.leaf = [this](nb::handle leaf, nb::handle parent, nb::handle key) {
              const array* a = as_array(leaf);
              if (a == nullptr && !nb::isinstance<RandomState>(leaf)) return;
              arrays_.push_back(a != nullptr ? *a : random::state());
              slots_.push_back({nb::borrow(leaf), nb::borrow(parent), nb::borrow(key)});
            }});
}

bool TreeSlots::is_assignable(const Slot& slot) {
  return slot.parent.is_valid() && !PyTuple_Check(slot.parent.ptr()) &&
         as_array(slot.leaf) != nullptr;
}

void TreeSlots::write(Arrays::const_iterator first) const {
  for (const Slot& slot : slots_) {
    const array& value = *first++;
    if (is_assignable(slot)) {
      slot.parent[slot.key] = nb::cast(value);
    } else if (array* held = as_array(slot.leaf)) {
      *held = value;
    } else {
      random::set_state(value);
    }
  }
}

void TreeSlots::restore() const {
  write(arrays_.begin());
  for (const Slot& slot : slots_) {
    if (is_assignable(slot)) slot.parent[slot.key] = slot.leaf;
  }
}

}  // namespace brazen::python
