#include "harness.h"

using namespace brazen;
using namespace brazen::fuzz;

namespace {

bool same_value(const GgufValue& a, const GgufValue& b) {
  if (a.value.index() != b.value.index()) return false;
  return std::visit(
      [&]<class T>(const T& held) {
        if constexpr (std::is_same_v<T, array>) {
          return same(held, std::get<T>(b.value));
        } else if constexpr (std::is_same_v<T, std::vector<GgufValue>>) {
          return std::ranges::equal(held, std::get<T>(b.value), same_value);
        } else {
          return held == std::get<T>(b.value);
        }
      },
      a.value);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  MemoryFile file(data, size);
  const auto packed = unless_refused([&] { return load_gguf(file, true); });
  if (!packed) return 0;
  // This may still refuse, if the name of a tensor's scales is taken.
  unless_refused([&] { return load_gguf(file); });

  MemoryFile saved;
  save_gguf(saved, packed->arrays, packed->metadata, gguf_tensor_types(file));
  const GgufFile again = load_gguf(saved, true);
  require(same_entries(packed->arrays, again.arrays, same), "the arrays survive");
  require(same_entries(packed->metadata, again.metadata, same_value), "the metadata survives");
  return 0;
}
