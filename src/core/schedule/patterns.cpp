#include "core/schedule/patterns.h"

#include <cstdlib>

#include "core/patterns/attention_input.h"
#include "core/schedule/ops.h"

namespace brazen {

std::span<const Pattern> patterns() {
  static constexpr Pattern kPatterns[] = {
      {op::kAttentionInput, match_attention_input},
      {op::kElementwise, match_elementwise},
  };
  return kPatterns;
}

bool rewrites_are_on() {
  static const bool on = [] {
    const char* setting = std::getenv("BRAZEN_REWRITES");
    return setting == nullptr || std::string_view(setting) != "0";
  }();
  return on;
}

}  // namespace brazen
