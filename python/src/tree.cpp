#include "tree.h"

#include <structmember.h>

#include <stdexcept>
#include <unordered_map>
#include <unordered_set>

#include "array/array_object.h"
#include "brazen/random.h"
#include "ops/random_state.h"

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
    for (const auto [name, member] : nb::borrow<nb::dict>(tree)) {
      if (visitor.key) visitor.key(name);
      walk(member, tree, name, visitor);
    }
  } else if (PyList_CheckExact(tree.ptr()) || PyTuple_CheckExact(tree.ptr())) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(tree.ptr()); ++i) {
      walk(nb::borrow(PySequence_Fast_GET_ITEM(tree.ptr(), i)), tree, nb::int_(i), visitor);
    }
  } else {
    size_t index = 0;
    for (const nb::handle member : tree) walk(member, tree, nb::int_(index++), visitor);
  }
}

bool is_plain_container(nb::handle container) {
  PyObject* raw = container.ptr();
  return PyDict_CheckExact(raw) || PyList_CheckExact(raw) || PyTuple_CheckExact(raw);
}

nb::list members_of(nb::handle container) {
  return PyDict_Check(container.ptr()) ? nb::borrow<nb::dict>(container).values()
                                       : nb::list(container);
}

/// Gives `copy` the attributes of `container`. One that is a member of it becomes the new member.
void copy_attributes(nb::handle container, nb::handle copy, const nb::list& members,
                     const nb::list& new_members) {
  const auto translated = [&](nb::handle value) -> nb::object {
    for (size_t i = 0; i < members.size(); ++i) {
      if (value.is(members[i])) return new_members[i];
    }
    return nb::borrow(value);
  };
  if (const nb::object attributes = attributes_of(container); attributes.is(container)) {
    if (PyObject_GenericSetDict(copy.ptr(), copy.ptr(), nullptr) != 0) throw nb::python_error();
  } else if (!attributes.is_none()) {
    const nb::object copied = attributes_of(copy);
    for (const auto [name, value] : nb::borrow<nb::dict>(attributes))
      copied[name] = translated(value);
  }
  // These are `__slots__`, and a defaultdict's factory.
  for (const nb::handle type : container.type().attr("__mro__")) {
    const PyMemberDef* slot = reinterpret_cast<PyTypeObject*>(type.ptr())->tp_members;
    for (; slot != nullptr && slot->name != nullptr; ++slot) {
      if ((slot->flags & READONLY) != 0 || !nb::hasattr(container, slot->name)) continue;
      nb::handle(&PyBaseObject_Type)
          .attr("__setattr__")(copy, slot->name, translated(container.attr(slot->name)));
    }
  }
}

/// An instance of a container's subclass, with other members. Its constructor is not run, since
/// that may take any arguments, and a Module's builds a whole model.
nb::object instance_like(nb::handle container, const nb::list& members,
                         const nb::list& new_members) {
  const nb::handle type = container.type();
  const bool is_dict = PyDict_Check(container.ptr());
  nb::object copy;
  if (!PyTuple_Check(container.ptr())) {
    copy = nb::handle(is_dict ? &PyDict_Type : &PyList_Type).attr("__new__")(type);
  } else if (nb::hasattr(type, "n_sequence_fields")) {
    return type(new_members);  // A struct sequence, which only its own constructor can make.
  } else {
    copy = nb::handle(&PyTuple_Type).attr("__new__")(type, new_members);
  }
  copy_attributes(container, copy, members, new_members);
  if (is_dict) {
    // A subclass's own `__setitem__` may refuse, or wrap the value again.
    const nb::handle base(PyODict_Check(container.ptr()) ? &PyODict_Type : &PyDict_Type);
    const nb::object set_item = base.attr("__setitem__");
    const nb::list keys = nb::borrow<nb::dict>(container).keys();
    for (size_t i = 0; i < keys.size(); ++i) set_item(copy, keys[i], new_members[i]);
    // An OrderedDict has an order of its own, beside that of the dict which walks follow.
    if (PyODict_Check(container.ptr())) {
      for (const nb::handle key : container) base.attr("move_to_end")(copy, key);
    }
  } else if (PyList_Check(container.ptr())) {
    for (const nb::handle member : new_members) nb::borrow<nb::list>(copy).append(member);
  }
  return copy;
}

/// A list's members, or a dict's keys and then its values.
nb::list contents_of(nb::handle container) {
  if (!PyDict_Check(container.ptr())) return nb::list(container);
  nb::list contents = nb::borrow<nb::dict>(container).keys();
  contents.extend(members_of(container));
  return contents;
}

}  // namespace

nb::object attributes_of(nb::handle container) {
  if (is_plain_container(container)) return nb::none();
  if (PyObject* found = PyObject_GenericGetDict(container.ptr(), nullptr)) return nb::steal(found);
  PyErr_Clear();
  return nb::none();
}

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

nb::object map_tree(nb::handle tree, const std::function<nb::object(nb::handle)>& replace) {
  if (!PyDict_Check(tree.ptr()) && !is_list_or_tuple(tree)) return replace(tree);
  const Descent descent;
  if (PyDict_CheckExact(tree.ptr())) {
    nb::dict copy;
    for (const auto [key, member] : nb::borrow<nb::dict>(tree))
      copy[key] = map_tree(member, replace);
    return copy;
  }
  nb::list mapped;
  if (is_plain_container(tree)) {
    for (const nb::handle member : tree) mapped.append(map_tree(member, replace));
    return PyList_Check(tree.ptr()) ? nb::object(mapped) : nb::tuple(mapped);
  }
  const nb::list members = members_of(tree);
  for (const nb::handle member : members) mapped.append(map_tree(member, replace));
  return instance_like(tree, members, mapped);
}

nb::object rebuild_tree(nb::handle tree, Arrays::const_iterator first) {
  return map_tree(tree, [&](nb::handle leaf) {
    return as_array(leaf) ? nb::cast(*first++) : nb::borrow(leaf);
  });
}

nb::object tree_outline(nb::handle tree) {
  const array blank(0);
  return map_tree(tree, [&](nb::handle leaf) {
    return as_array(leaf) ? nb::cast(array(blank)) : nb::borrow(leaf);
  });
}

WorkingCopy::WorkingCopy(nb::handle tree, Arrays::const_iterator first)
    : tree_(rebuild_tree(tree, first)) {
  add_parts(tree, tree_);
}

void WorkingCopy::add_parts(nb::handle original, nb::handle copy) {
  if (original.is(copy)) return;
  Part part{nb::borrow(original), nb::borrow(copy)};
  if (const array* value = as_array(copy)) {
    part.value = *value;
    return parts_.push_back(std::move(part));
  }
  if (!PyTuple_Check(copy.ptr())) part.members = contents_of(copy);
  parts_.push_back(std::move(part));
  const nb::list originals = members_of(original), copies = members_of(copy);
  for (size_t i = 0; i < copies.size(); ++i) add_parts(originals[i], copies[i]);
  if (const nb::object attributes = attributes_of(copy);
      !attributes.is_none() && !attributes.is(copy)) {
    parts_.push_back({attributes_of(original), attributes, contents_of(attributes)});
  }
}

void WorkingCopy::write_back() const {
  // An array that was changed in place, as by `+=`, stands for nothing in the original.
  std::unordered_map<PyObject*, nb::handle> originals;
  std::unordered_set<PyObject*> changed;
  for (const Part& part : parts_) {
    if (part.value && !part.value->is(*as_array(part.copy))) {
      changed.insert(part.copy.ptr());
    } else {
      originals[part.copy.ptr()] = part.original;
    }
  }
  const auto is_kept = [&](nb::handle before, nb::handle now) {
    return before.is(now) && !changed.contains(now.ptr());
  };
  const auto restored = [&](nb::handle member) {
    const auto found = originals.find(member.ptr());
    return found != originals.end() ? found->second : member;
  };
  for (const Part& part : parts_) {
    if (!part.members.is_valid()) continue;
    const nb::list contents = contents_of(part.copy);
    bool is_same = contents.size() == nb::len(part.members);
    for (size_t i = 0; is_same && i < contents.size(); ++i) {
      is_same = is_kept(part.members[i], contents[i]);
    }
    if (is_same) continue;
    part.original.attr("clear")();
    if (PyList_Check(part.copy.ptr())) {
      for (const nb::handle member : contents)
        nb::borrow<nb::list>(part.original).append(restored(member));
    } else {
      for (const auto [key, member] : nb::borrow<nb::dict>(part.copy))
        part.original[key] = restored(member);
    }
  }
}

TreeSlots::TreeSlots(nb::handle tree, const TreeVisitor& observer) {
  constexpr size_t kUsualCount = 32;
  slots_.reserve(kUsualCount);
  arrays_.reserve(kUsualCount);
  const auto on_leaf = [&](nb::handle leaf, nb::handle parent, nb::handle key) {
    if (observer.leaf) observer.leaf(leaf, parent, key);
    const array* a = as_array(leaf);
    if (a == nullptr && !nb::isinstance<RandomState>(leaf)) return;
    arrays_.push_back(a != nullptr ? *a : random::state());
    slots_.push_back({nb::borrow(leaf), nb::borrow(parent), nb::borrow(key)});
  };
  walk_tree(tree, {.leaf = on_leaf, .container = observer.container, .key = observer.key});
}

void TreeSlots::move_arrays_to(Arrays& arrays) {
  arrays.insert(arrays.end(), std::move_iterator(arrays_.begin()),
                std::move_iterator(arrays_.end()));
  arrays_.clear();
}

bool TreeSlots::is_assignable(const Slot& slot) {
  return slot.parent.is_valid() && !PyTuple_Check(slot.parent.ptr()) &&
         as_array(slot.leaf) != nullptr;
}

void TreeSlots::write(Arrays::iterator first) const {
  for (const Slot& slot : slots_) {
    array& value = *first++;
    if (is_assignable(slot)) {
      slot.parent[slot.key] = nb::steal(new_array_object(std::move(value)));
    } else if (array* held = as_array(slot.leaf)) {
      *held = std::move(value);
    } else {
      random::resume_state(value);
    }
  }
}

void TreeSlots::restore() const {
  write(Arrays(arrays_).begin());
  for (const Slot& slot : slots_) {
    if (is_assignable(slot)) slot.parent[slot.key] = slot.leaf;
  }
}

}  // namespace brazen::python
