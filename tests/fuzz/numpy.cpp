#include "harness.h"

using namespace brazen;
using namespace brazen::fuzz;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  MemoryFile file(data, size);
  MemoryFile saved;
  if (const auto one = unless_refused([&] { return load_npy(file); })) {
    save(saved, *one);
    require(same(*one, load_npy(saved)), "the array survives");
  } else if (const auto many = unless_refused([&] { return load_npz(file); })) {
    // An archive may have names that we would not write.
    NamedArrays renamed;
    for (const auto& [name, a] : *many) renamed.emplace(std::to_string(renamed.size()), a);
    (size % 2 == 0 ? savez : savez_compressed)(saved, renamed);
    require(same_entries(renamed, load_npz(saved), same), "the arrays survive");
  }
  return 0;
}
