#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "core/schedule/subgraph.h"
#include "transforms/tape.h"

namespace brazen {

/// A tape as a function of inputs with given shapes.
class Callable {
 public:
  /// The notes are the caller's own.
  Callable(Tape tape, const Arrays& examples, std::shared_ptr<const void> notes = {});

  /// Makes one node for the call and one for each result. Transforms work on graphs, so while one
  /// is running this replays the tape instead.
  Arrays operator()(Arrays inputs) const;

  /// The same function for other lengths. Throws std::invalid_argument if an op cannot take them.
  Callable with_shapes_of(const Arrays& inputs) const;

  const Tape& tape() const { return tape_; }
  const std::shared_ptr<const void>& notes() const { return notes_; }

 private:
  Tape tape_;
  std::shared_ptr<const void> notes_;
  std::shared_ptr<Subgraph> subgraph_;  ///< Null if the tape is always replayed.
  Arrays constants_;  ///< The subgraph's last inputs: the tape's constants, each number once.
  /// For each output, its place among the inputs, the constants and then the subgraph's results.
  std::vector<int32_t> outputs_;
  std::vector<bool> is_returned_;  ///< For each input and constant, whether it is an output too.
  bool repeats_results_ = false;
};

/// The callables that were used most recently. Any thread may use it.
class Callables {
 public:
  std::shared_ptr<const Callable> find(const std::string& key);
  std::shared_ptr<const Callable> store(const std::string& key, Callable callable);

 private:
  struct Entry {
    std::shared_ptr<const Callable> callable;
    uint64_t last_use;
  };

  std::mutex lock_;
  std::unordered_map<std::string, Entry> entries_;
  uint64_t uses_ = 0;
};

/// Does not count as reading their shapes.
std::vector<Spec> specs_of(const Arrays& arrays);

/// For the keys of Callables.
void append_number(std::string& key, int64_t number);
void append_lengths(std::string& key, const Arrays& inputs);

}  // namespace brazen
