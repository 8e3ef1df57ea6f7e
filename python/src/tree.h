#pragma once

// Trees: lists, tuples and dicts, nested to any depth, whose other members are leaves.

#include <functional>
#include <vector>

#include "bind.h"

namespace brazen::python {

inline bool is_list_or_tuple(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

/// The `__dict__` of an instance of a container's subclass, or None.
nb::object attributes_of(nb::handle container);

/// What a walk over a tree reports. Each hook may be left empty.
struct TreeVisitor {
  /// `parent` is the container that holds the leaf under `key`, and is null for the root.
  std::function<void(nb::handle leaf, nb::handle parent, nb::handle key)> leaf;
  /// Called before a container's members.
  std::function<void(nb::handle container)> container;
  /// Called before each member of a dict.
  std::function<void(nb::handle key)> key;
};
void walk_tree(nb::handle tree, const TreeVisitor& visitor);

/// The arrays in a tree, in order. If `op` is given, any other leaf is an error that names it.
Arrays tree_arrays(nb::handle tree, const char* op = nullptr);

/// A copy of a tree, with each leaf replaced. Subclasses of the containers keep their types and
/// their attributes.
nb::object map_tree(nb::handle tree, const std::function<nb::object(nb::handle)>& replace);

/// A copy of a tree whose arrays are, in order, those from `first` on.
nb::object rebuild_tree(nb::handle tree, Arrays::const_iterator first);

/// A tree's structure and other leaves, for `rebuild_tree`, without keeping its arrays alive.
nb::object tree_outline(nb::handle tree);

/// A tree from `rebuild_tree`, for a function that may change its lists and dicts in place.
class WorkingCopy {
 public:
  WorkingCopy(nb::handle tree, Arrays::const_iterator first);

  const nb::object& tree() const { return tree_; }
  /// Makes the same changes to the original tree.
  void write_back() const;

 private:
  struct Part {
    nb::object original, copy;
    nb::object members;   ///< Of a list or dict, as they were when the copy was made.
    OptionalArray value;  ///< Of an array, likewise.
  };
  void add_parts(nb::handle original, nb::handle copy);

  nb::object tree_;
  std::vector<Part> parts_;
};

/// The places in a tree that hold arrays, `random.state` among them, for reading and writing in
/// place.
class TreeSlots {
 public:
  /// `observer` sees the walk that finds them.
  explicit TreeSlots(nb::handle tree, const TreeVisitor& observer = {});

  size_t size() const { return slots_.size(); }
  /// Appends what the places held when they were found. After that they cannot be restored.
  void move_arrays_to(Arrays& arrays);
  /// Moves a value into each place.
  void write(Arrays::iterator first) const;
  /// Puts back the very objects that were found.
  void restore() const;

 private:
  struct Slot {
    nb::object leaf, parent, key;
  };
  static bool is_assignable(const Slot& slot);

  std::vector<Slot> slots_;
  Arrays arrays_;
};

}  // namespace brazen::python
