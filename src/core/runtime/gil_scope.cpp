#include "core/runtime/gil_scope.h"

#include "core/runtime/engine.h"

namespace brazen {
namespace {

constinit EvalHooks hooks;

}  // namespace

GilScope::GilScope() : hooks_(hooks), state_(hooks_.enter != nullptr ? hooks_.enter() : nullptr) {}

void set_eval_hooks(const EvalHooks& new_hooks) { hooks = new_hooks; }

void wait_outside_host(const std::function<void()>& wait) {
  const GilScope caller;
  wait();
  caller.poll();
}

void wait_outside_host(const std::function<void(const Poll&)>& wait) {
  const GilScope caller;
  wait([&] { caller.poll(); });
}

}  // namespace brazen
