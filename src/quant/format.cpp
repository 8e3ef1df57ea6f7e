#include "quant/format.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "quant/encode.h"
#include "quant/grid_blocks.h"

namespace brazen::quant {
namespace {

constexpr Format affine(int id, int group_size, int bits) {
  const int bytes = group_size * bits / 8;
  return {id,    "affine",       Encoding::affine, group_size, bits,
          bytes, Scales::affine, kNoGgufType,      true};
}

template <class Block>
constexpr Format of_blocks(int id, std::string_view mode, Encoding encoding, int bits,
                           int gguf_type, bool has_uniform_levels) {
  Format format{id, mode, encoding, Block::kLength, bits, sizeof(Block), Scales::in_blocks};
  format.gguf_type = gguf_type;
  format.has_uniform_levels = has_uniform_levels;
  format.has_encoder = Encodable<Block>;
  return format;
}

// A mode's first row is its default.
constexpr Format kRows[] = {
    affine(0, 64, 4),
    affine(1, 32, 4),
    affine(2, 128, 4),
    affine(3, 32, 2),
    affine(4, 64, 2),
    affine(5, 128, 2),
    affine(6, 32, 3),
    affine(7, 64, 3),
    affine(8, 128, 3),
    affine(9, 32, 5),
    affine(10, 64, 5),
    affine(11, 128, 5),
    affine(12, 32, 6),
    affine(13, 64, 6),
    affine(14, 128, 6),
    affine(15, 32, 8),
    affine(16, 64, 8),
    affine(17, 128, 8),
    {18, "mxfp4", Encoding::mxfp4, 32, 4, 16, Scales::e8m0},
    {19, "mxfp8", Encoding::mxfp8, 32, 8, 32, Scales::e8m0},
    {20, "nvfp4", Encoding::nvfp4, 16, 4, 8, Scales::e4m3},
    affine(33, 32, 1),
    affine(34, 64, 1),
    affine(35, 128, 1),
#define BRAZEN_BLOCK_FORMAT(id, mode, Block, ...) \
  of_blocks<Block>(id, #mode, Encoding::mode, __VA_ARGS__),
#include "quant/block_formats.inc"
};

constexpr auto kFormats = [] {
  auto rows = std::to_array(kRows);
  std::ranges::sort(rows, {}, &Format::id);
  return rows;
}();
static_assert(std::ranges::all_of(kFormats,
                                  [](const Format& row) {
                                    return row.id == &row - kFormats.data();
                                  }),
              "The ids must count up from 0.");

template <class Predicate>
const Format* first_row(Predicate matches) {
  const auto row = std::ranges::find_if(kFormats, matches);
  return row == kFormats.end() ? nullptr : &*row;
}

}  // namespace

std::span<const Format> formats() { return kFormats; }

const Format& format_with_id(std::string_view op, int64_t id) {
  if (id < 0 || id >= std::ssize(kFormats)) fail(op, "No quantized format has the id ", id, ".");
  return kFormats[id];
}

void require_encoder(const Format& format) {
  if (!format.has_encoder)
    fail("quantize", "Mode '", format.mode, "' has no encoder. Weights in it can only be loaded.");
}

const Format* find_format(std::string_view mode, int64_t group_size, int64_t bits) {
  return first_row([&](const Format& row) {
    return row.group_size == group_size && row.bits == bits && row.mode == mode;
  });
}

const Format* find_gguf_format(int64_t gguf_type) {
  if (gguf_type == kNoGgufType) return nullptr;
  return first_row([&](const Format& row) { return row.gguf_type == gguf_type; });
}

const Format* default_format(std::string_view mode) {
  return first_row([&](const Format& row) { return row.mode == mode; });
}

}  // namespace brazen::quant
