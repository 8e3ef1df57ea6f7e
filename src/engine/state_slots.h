#pragma once

// Recurrent states. Those of the sequences that decode together are rows of one batch, which each
// step updates in place. Only a sequence that joins or leaves has its state copied.

#include <unordered_map>

#include "brazen/array.h"

namespace brazen::engine {

class StateSlots {
 public:
  /// Rows that belong to nobody start as `padding`.
  explicit StateSlots(Arrays padding) : padding_(std::move(padding)) {}

  /// Makes the batch hold these sequences and no others, in about `width` rows. Gives their rows.
  std::vector<int64_t> arrange(const std::vector<int64_t>& ids, int64_t width);
  int64_t width() const { return std::ssize(owners_); }
  Arrays& batch() { return batch_; }

  Arrays get(int64_t id) const;
  /// Takes a sequence out of the batch, if it is there.
  void set(int64_t id, Arrays state);
  void forget(int64_t id);

 private:
  int64_t row_of(int64_t id) const;

  const Arrays padding_;
  Arrays batch_;
  std::vector<int64_t> owners_;  ///< Of the batch's rows. -1 is none.
  std::unordered_map<int64_t, Arrays> apart_;
};

}  // namespace brazen::engine
