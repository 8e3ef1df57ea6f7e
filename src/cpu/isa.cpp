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

#ifdef __x86_64__
// This also checks that the system saves the wider registers.
#define BRAZEN_X86_HAS(feature) (__builtin_cpu_init(), __builtin_cpu_supports(feature))
#else
#define BRAZEN_X86_HAS(feature) false
#endif

#ifdef __aarch64__
#define BRAZEN_ARM_HAS(word, feature) ((getauxval(word) & (feature)) != 0)
#else
#define BRAZEN_ARM_HAS(word, feature) false
#endif

/// Clang 14 has no name for F16C.
bool has_f16c() {
#ifdef __x86_64__
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
#else
  return false;
#endif
}

/// Nor has it one for AVX-VNNI.
bool has_avx_vnni() {
#ifdef __x86_64__
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0;
#else
  return false;
#endif
}

struct Level {
  Isa isa;
  std::string_view name;
  Isa base;
  bool (*has_features)();  ///< Those that it adds to its base's.
};

constexpr Level kLevels[] = {
    // The compiler's baseline, with 128-bit vectors.
    {Isa::portable, "portable", Isa::portable, [] { return true; }},
    {Isa::avx2, "avx2", Isa::portable,
     [] {
       return BRAZEN_X86_HAS("avx2") && BRAZEN_X86_HAS("fma") && BRAZEN_X86_HAS("bmi2") &&
              has_f16c();
     }},
    {Isa::avxvnni, "avxvnni", Isa::avx2, has_avx_vnni},
    // Ice Lake and Zen 4 have this level and not the last.
    {Isa::avx512, "avx512", Isa::avx2,
     [] {
       return BRAZEN_X86_HAS("avx512f") && BRAZEN_X86_HAS("avx512bw") &&
              BRAZEN_X86_HAS("avx512dq") && BRAZEN_X86_HAS("avx512vl") &&
              BRAZEN_X86_HAS("avx512vnni");
     }},
    {Isa::neon, "neon", Isa::portable, [] { return BRAZEN_ARM_HAS(AT_HWCAP, HWCAP_ASIMDDP); }},
    {Isa::i8mm, "i8mm", Isa::neon, [] { return BRAZEN_ARM_HAS(AT_HWCAP2, HWCAP2_I8MM); }},
};

#define BRAZEN_ISA_VALUE(isa, ...) Isa::isa,
constexpr Isa kAll[] = {BRAZEN_ISAS(BRAZEN_ISA_VALUE)};
static_assert(std::ranges::equal(kAll, kLevels, {}, {}, &Level::isa));

const Level& level_of(Isa isa) { return kLevels[static_cast<int>(isa)]; }

bool processor_has(Isa isa) {
  return level_of(isa).has_features() && (isa == Isa::portable || processor_has(base_of(isa)));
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
  const bool* const is_emulated[] = {BRAZEN_ISAS(BRAZEN_ISA_ADDRESS, kEmulated)};
  std::vector<Isa> available;
  for (const Isa isa : kAll) {
    const bool* emulated = is_emulated[static_cast<int>(isa)];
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

std::string_view name_of(Isa isa) { return level_of(isa).name; }

Isa base_of(Isa isa) { return level_of(isa).base; }

}  // namespace brazen::cpu
