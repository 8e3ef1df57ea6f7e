#include "cpu/isa.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "core/error.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace brazen::cpu {
namespace {

constexpr Isa kAll[] = {Isa::portable, Isa::avx2, Isa::avx512, Isa::neon};

bool processor_has(Isa isa) {
#ifdef __x86_64__
  // These also check that the system saves the wider registers.
  __builtin_cpu_init();
  if (isa == Isa::avx2) {
    // Clang 14 has no name for F16C.
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
    return has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi2");
  }
  if (isa == Isa::avx512) {
    return processor_has(Isa::avx2) && __builtin_cpu_supports("avx512f") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
  }
#elif defined(__aarch64__)
  if (isa == Isa::neon) return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
  return isa == Isa::portable;
}

bool choose_amd_tuning() {
  const char* setting = std::getenv("BRAZEN_TUNING");
  const std::string_view name = setting == nullptr ? "" : setting;
  if (name == "amd" || name == "intel") return name == "amd";
  if (!name.empty()) fail("isa", "BRAZEN_TUNING must be amd or intel, but is '", name, "'.");
#ifdef __x86_64__
  __builtin_cpu_init();
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

bool is_tuned_for_amd() {
  static const bool amd = choose_amd_tuning();
  return amd;
}

template <class Levels>
std::string names_of(const Levels& levels) {
  std::string names;
  for (const Isa isa : levels) names.append(names.empty() ? "" : ", ").append(name_of(isa));
  return names;
}

Isa choose_isa() {
  is_tuned_for_amd();  // So that a wrong setting is refused before any kernel asks.
  const std::vector<Isa> available = available_isas();
  const char* setting = std::getenv("BRAZEN_ISA");
  if (setting == nullptr || *setting == '\0') return available.back();
  const Isa* named = std::ranges::find(kAll, std::string_view(setting), name_of);
  if (named == std::end(kAll)) {
    fail("isa", "BRAZEN_ISA must be one of ", names_of(kAll), ", but is '", setting, "'.");
  }
  if (std::ranges::count(available, *named) == 0) {
    fail("isa", "BRAZEN_ISA is ", setting, ", but this processor and build have only ",
         names_of(available), ".");
  }
  return *named;
}

}  // namespace

std::vector<Isa> available_isas() {
  std::vector<Isa> available;
  for (const Isa isa : kAll) {
    const bool* emulated = BRAZEN_OF_ISA(isa, kEmulated);
    // The emulation is itself compiled for AVX2.
    if (emulated != nullptr && processor_has(*emulated ? Isa::avx2 : isa)) available.push_back(isa);
  }
  return available;
}

Isa active_isa() {
  static const Isa isa = choose_isa();
  return isa;
}

bool prefers_one_stream() { return is_tuned_for_amd(); }

bool has_spare_adders() { return is_tuned_for_amd(); }

std::string_view name_of(Isa isa) {
  constexpr std::string_view kNames[] = {"portable", "avx2", "avx512", "neon"};
  return kNames[static_cast<int>(isa)];
}

}  // namespace brazen::cpu
