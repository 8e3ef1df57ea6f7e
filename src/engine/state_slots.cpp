#include "engine/state_slots.h"

#include <algorithm>

#include "brazen/eval.h"
#include "brazen/shape.h"

namespace brazen::engine {
namespace {

constexpr int64_t kNobody = -1;

}  // namespace

int64_t StateSlots::row_of(int64_t id) const {
  return std::ranges::find(owners_, id) - owners_.begin();
}

Arrays StateSlots::get(int64_t id) const {
  const int64_t row = row_of(id);
  if (row == width()) return apart_.at(id);
  if (width() == 1) return batch_;
  Arrays state;
  for (const array& all : batch_) state.push_back(slice_axis(all, 0, row, row + 1));
  // Left pending, these would hold the whole batch, which the next step would then have to copy.
  async_eval(state);
  return state;
}

void StateSlots::set(int64_t id, Arrays state) {
  forget(id);
  apart_[id] = std::move(state);
}

void StateSlots::forget(int64_t id) {
  apart_.erase(id);
  std::ranges::replace(owners_, id, kNobody);
  if (std::ranges::count(owners_, kNobody) == width()) {
    owners_.clear();
    batch_.clear();
  }
}

std::vector<int64_t> StateSlots::arrange(const std::vector<int64_t>& ids, int64_t wanted) {
  // A crowd that shrinks a little keeps its batch, since it often grows again.
  const bool fits = std::ssize(ids) <= width() && width() - wanted <= width() / 8;
  for (const int64_t owner : std::vector(owners_)) {
    const bool stays = fits && std::ranges::find(ids, owner) != ids.end();
    if (owner != kNobody && !stays) set(owner, get(owner));
  }
  if (owners_.empty()) {
    std::vector<Arrays> parts(padding_.size());
    for (int64_t row = 0; row < wanted; ++row) {
      const Arrays state = row < std::ssize(ids) ? get(ids[row]) : padding_;
      for (size_t i = 0; i < state.size(); ++i) parts[i].push_back(state[i]);
    }
    for (const Arrays& rows : parts) batch_.push_back(wanted == 1 ? rows[0] : concatenate(rows));
    owners_ = ids;
    owners_.resize(wanted, kNobody);
  }
  std::vector<int64_t> rows;
  rows.reserve(ids.size());
  for (const int64_t id : ids) {
    int64_t row = row_of(id);
    if (row == width()) {
      row = row_of(kNobody);
      const Arrays state = get(id);
      for (size_t i = 0; i < state.size(); ++i) {
        Shape starts(state[i].ndim(), 0), stops = state[i].shape();
        stops[0] = 1 + (starts[0] = row);
        batch_[i] = slice_update(batch_[i], state[i], starts, stops);
      }
      owners_[row] = id;
    }
    apart_.erase(id);
    rows.push_back(row);
  }
  return rows;
}

}  // namespace brazen::engine
