#include "ops/fast/compiled_code.h"

#include <elf.h>

#include <cstdint>
#include <cstring>
#include <optional>

namespace brazen::cuda {
namespace {

struct FatHeader {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t content_bytes;
};
constexpr uint32_t kFatMagic = 0xba55ed50;
/// Starts a record that holds a fat binary's address in some other process.
constexpr uint32_t kFatWrapperMagic = 0x466243b1;

bool holds(std::string_view code, uint64_t offset, uint64_t bytes) {
  return offset <= code.size() && bytes <= code.size() - offset;
}

template <class T>
std::optional<T> read(std::string_view code, uint64_t offset) {
  if (!holds(code, offset, sizeof(T))) return std::nullopt;
  T value;
  std::memcpy(&value, code.data() + offset, sizeof(T));
  return value;
}

bool is_whole_elf(std::string_view code) {
  const auto file = read<Elf64_Ehdr>(code, 0);
  if (!file || !holds(code, file->e_phoff, uint64_t{file->e_phnum} * file->e_phentsize)) {
    return false;
  }
  for (uint64_t i = 0; i < file->e_shnum; ++i) {
    const auto section = read<Elf64_Shdr>(code, file->e_shoff + i * file->e_shentsize);
    if (!section) return false;
    // Some of NVIDIA's own types, as for shared memory, have a size but no bytes.
    const bool has_bytes = section->sh_type != SHT_NOBITS && section->sh_type < SHT_LOPROC;
    if (has_bytes && !holds(code, section->sh_offset, section->sh_size)) return false;
  }
  return true;
}

}  // namespace

bool holds_what_it_points_to(std::string_view code) {
  if (code.starts_with(ELFMAG)) return is_whole_elf(code);
  const uint32_t magic = read<uint32_t>(code, 0).value_or(0);
  if (magic != kFatMagic) return magic != kFatWrapperMagic;
  const auto header = read<FatHeader>(code, 0);
  return header && holds(code, header->header_bytes, header->content_bytes);
}

}  // namespace brazen::cuda
