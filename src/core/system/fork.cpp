#include "core/system/fork.h"

#include <pthread.h>

#include <array>

namespace brazen {
namespace {

struct Part {
  std::mutex* lock = nullptr;
  ForkHandlers handlers;
};

// Written only while the library loads.
constinit std::array<Part, static_cast<size_t>(ForkRank::count)> parts;

void prepare() {
  for (const auto& [lock, handlers] : parts) {
    if (lock != nullptr) lock->lock();
    if (handlers.prepare != nullptr) handlers.prepare();
  }
}

template <void (*ForkHandlers::*kSide)()>
void resume() {
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    const auto& [lock, handlers] = *part;
    if (handlers.*kSide != nullptr) (handlers.*kSide)();
    if (lock != nullptr) lock->unlock();
  }
}

[[maybe_unused]] const int kInstalled =
    pthread_atfork(prepare, resume<&ForkHandlers::parent>, resume<&ForkHandlers::child>);

}  // namespace

RegisterForkHandlers::RegisterForkHandlers(ForkRank rank, ForkHandlers handlers) noexcept {
  parts[static_cast<size_t>(rank)] = {nullptr, handlers};
}

RegisterForkHandlers::RegisterForkHandlers(ForkRank rank, std::mutex& lock,
                                           ForkHandlers handlers) noexcept {
  parts[static_cast<size_t>(rank)] = {&lock, handlers};
}

}  // namespace brazen
