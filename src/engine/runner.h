#pragma once

// Runs a model on the chunks of a step, and keeps its caches.

#include "engine/sequence.h"

namespace brazen::engine {

class Runner {
 public:
  virtual ~Runner() = default;

  /// The logits of the chunks' rows, in order, or if there are none, a row to wait for. They must
  /// be evaluated before the next call. `sampled` is what negative tokens refer to.
  virtual array run(const Chunks& chunks, const OptionalArray& sampled) = 0;
  /// Makes room for that many pages in the pools of one kind, or gives false if memory is short.
  virtual bool grow(bool /*is_windowed*/, int64_t /*pages*/) { return true; }
  virtual void forget(int64_t id) = 0;

  /// Whether pages hold the keys and values, so that they can be shared and taken back.
  virtual bool is_paged() const { return false; }
  /// Whether sequences have states. A step is then one chunk, or one later token of each sequence.
  virtual bool is_recurrent() const { return false; }
  virtual Arrays state(int64_t /*id*/) { return {}; }
  virtual void set_state(int64_t /*id*/, const Arrays& /*state*/) {}
};

std::unique_ptr<Runner> make_runner(const Settings& settings, PagedModel model);
std::unique_ptr<Runner> make_runner(const Settings& settings, EagerModel model);

}  // namespace brazen::engine
