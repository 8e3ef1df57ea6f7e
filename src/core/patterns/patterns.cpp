#include "core/patterns/patterns.h"

#include <cstdlib>

#include "core/patterns/attention.h"
#include "core/patterns/attention_input.h"
#include "core/patterns/fused_linear.h"
#include "core/patterns/map_reduce.h"
#include "core/schedule/ops.h"

namespace brazen {

std::span<const Pattern> patterns() {
  static constexpr Pattern kPatterns[] = {
      {op::kFusedAttention, match_written_attention},
      {op::kFusedAttention, match_attention_of_two_products},
      {op::kFusedAttention, match_attention_of_widened_cache},
      {op::kAttentionInput, match_attention_input},
      {op::kFusedLinear, match_fused_linear},
      {op::kRowProgram, match_row_program},
      {op::kMapReduce, match_map_reduce},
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
