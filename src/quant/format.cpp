#include "quant/format.h"

#include <algorithm>

#include "core/error.h"
#include "quant/blocks.h"

namespace brazen::quant {
namespace {

constexpr Format affine(int id, int group_size, int bits) {
  return {id, "affine", Encoding::affine, group_size, bits, group_size * bits / 8, Scales::affine};
}

template <class Block>
constexpr Format gguf(int id, std::string_view mode, Encoding encoding, int bits, int gguf_type) {
  return {id, mode, encoding, Block::kLength, bits, sizeof(Block), Scales::in_blocks, gguf_type};
}

// A mode's first row is its default. New rows go at the end.
constexpr Format kFormats[] = {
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
    gguf<BlockQ4_0>(21, "q4_0", Encoding::q4_0, 4, 2),
    gguf<BlockQ4_1>(22, "q4_1", Encoding::q4_1, 4, 3),
    gguf<BlockQ5_0>(23, "q5_0", Encoding::q5_0, 5, 6),
    gguf<BlockQ5_1>(24, "q5_1", Encoding::q5_1, 5, 7),
    gguf<BlockQ8_0>(25, "q8_0", Encoding::q8_0, 8, 8),
    gguf<BlockQ2K>(26, "q2_k", Encoding::q2_k, 2, 10),
    gguf<BlockQ3K>(27, "q3_k", Encoding::q3_k, 3, 11),
    gguf<BlockQ4K>(28, "q4_k", Encoding::q4_k, 4, 12),
    gguf<BlockQ5K>(29, "q5_k", Encoding::q5_k, 5, 13),
    gguf<BlockQ6K>(30, "q6_k", Encoding::q6_k, 6, 14),
    gguf<BlockIq4Nl>(31, "iq4_nl", Encoding::iq4_nl, 4, 20),
    gguf<BlockIq4Xs>(32, "iq4_xs", Encoding::iq4_xs, 4, 23),
    affine(33, 32, 1),
    affine(34, 64, 1),
    affine(35, 128, 1),
};
static_assert(std::ranges::all_of(kFormats,
                                  [](const Format& row) { return row.id == &row - kFormats; }));

template <class Predicate>
const Format* first_row(Predicate matches) {
  const Format* row = std::ranges::find_if(kFormats, matches);
  return row == std::end(kFormats) ? nullptr : row;
}

}  // namespace

std::span<const Format> formats() { return kFormats; }

const Format& format_with_id(std::string_view op, int64_t id) {
  if (id < 0 || id >= std::ssize(kFormats)) fail(op, "No quantized format has the id ", id, ".");
  return kFormats[id];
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
