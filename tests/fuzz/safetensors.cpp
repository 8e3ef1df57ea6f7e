#include "harness.h"

using namespace brazen;
using namespace brazen::fuzz;

namespace {

void check(MemoryFile file) {
  const auto loaded = unless_refused([&] { return load_safetensors(file); });
  if (!loaded) return;
  MemoryFile saved;
  save_safetensors(saved, loaded->arrays, loaded->metadata);
  const SafetensorsFile again = load_safetensors(saved);
  require(same_entries(loaded->arrays, again.arrays, same), "the arrays survive");
  require(loaded->metadata == again.metadata, "the metadata survives");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0 || data[0] != '{' || (size > 4 && data[4] == 0)) {
    check({data, size});
    return 0;
  }
  // A mutation that changes the header's length would rarely mend the stated one too. So an input
  // that starts like a header is one, up to its first byte 255, and the rest is the data.
  const uint8_t* end = std::find(data, data + size, 255);
  const uint64_t length = end - data;
  MemoryFile file;
  file.write(&length, sizeof(length));
  file.write(data, static_cast<int64_t>(size));
  check(std::move(file));
  return 0;
}
