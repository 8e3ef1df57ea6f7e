#include "cpu/isa.h"

#include <cstdlib>

#include "core/error.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace brazen::cpu {
namespace {

Isa best_isa() {
#ifdef __x86_64__
  // These also check that the system saves the wider registers.
  __builtin_cpu_init();
  // Clang 14 has no name for F16C.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c ||
      !__builtin_cpu_supports("bmi2")) {
    return Isa::portable;
  }
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                    __builtin_cpu_supports("avx512vnni");
  return wide ? Isa::avx512 : Isa::avx2;
#else
  return Isa::portable;
#endif
}

Isa choose_isa() {
  const Isa best = best_isa();
  const char* setting = std::getenv("BRAZEN_ISA");
  if (setting == nullptr || *setting == '\0') return best;
  for (const Isa isa : {Isa::portable, Isa::avx2, Isa::avx512}) {
    if (name_of(isa) != setting) continue;
    if (isa > best) {
      fail("isa", "BRAZEN_ISA is ", setting, ", but the best that this processor has is ",
           name_of(best), ".");
    }
    return isa;
  }
  fail("isa", "BRAZEN_ISA must be portable, avx2 or avx512, but is '", setting, "'.");
}

}  // namespace

Isa active_isa() {
  static const Isa isa = choose_isa();
  return isa;
}

std::string_view name_of(Isa isa) {
  constexpr std::string_view kNames[] = {"portable", "avx2", "avx512"};
  return kNames[static_cast<int>(isa)];
}

}  // namespace brazen::cpu
