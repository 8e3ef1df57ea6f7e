#include "cpu/isa.h"

namespace brazen::cpu::BRAZEN_LEVEL {

#ifdef BRAZEN_EMULATED
const bool kEmulated = true;
#else
const bool kEmulated = false;
#endif

}  // namespace brazen::cpu::BRAZEN_LEVEL
