#include "core/runtime/turn.h"

#include "core/runtime/engine.h"
#include "core/system/fork.h"

namespace brazen {
namespace {

constinit EvalHooks hooks;

Engine* current = new Engine;

void rest_before_fork() {
  // A kernel that polls is at rest, and may be waiting for an interpreter's lock that we hold.
  std::unique_lock guard(current->lock);
  ++current->callers_waiting;
  current->changed.wait(guard,
                        [] { return !current->running || current->polling != std::thread::id(); });
  --current->callers_waiting;
  guard.release();
}

void resume_in_parent() {
  current->lock.unlock();
  current->changed.notify_all();
  current->work.notify_one();
}

/// The child has no background thread. What was queued is simply not evaluated yet.
void start_over_in_child() {
  for (const Arrays& job : current->queue) {
    for (const array& output : job) output.node()->queued = 0;
  }
  current = new Engine;
}

const RegisterForkHandlers kFork(ForkRank::executors,
                                 {rest_before_fork, resume_in_parent, start_over_in_child});

}  // namespace

// Never destroyed, since its thread outlives static destructors.
Engine& engine() { return *current; }

Visit::Visit() : hooks_(hooks), state_(hooks_.enter != nullptr ? hooks_.enter() : nullptr) {}

void set_eval_hooks(const EvalHooks& new_hooks) { hooks = new_hooks; }

void with_graph_at_rest(const std::function<void()>& inspect) {
  const Visit visit;
  const Turn turn(visit);
  ++engine().plans_made;  // A paused plan counts on nobody taking new handles to its nodes.
  inspect();
}

bool runs_unawaited() {
  const Engine& state = engine();
  return state.runner == nullptr && state.callers_waiting == 0 && state.callers_at_rest == 0;
}

void wait_outside_host(const std::function<void()>& wait) {
  const Visit visit;
  wait();
  visit.poll();
}

void wait_outside_host(const std::function<void(const Poll&)>& wait) {
  const Visit visit;
  wait([&] { visit.poll(); });
}

}  // namespace brazen
