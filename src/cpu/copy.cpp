#include "cpu/copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

// memcpy moves this much in the few microseconds that make another thread worth its start.
constexpr int64_t kGrainBytes = 65536;

/// Two merged layouts of one shape.
struct Layouts {
  Shape shape;
  Strides strides[2];  // The source's, then the destination's.
};

// Items move through memcpy, since they are only nominally of type Word.
template <class Word>
void copy_row(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step,
              int64_t count) {
  constexpr int64_t kSize = sizeof(Word);
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, count * kSize);
    return;
  }
  int64_t i = 0;
  if (from_step == 0 && to_step == 1 && count * kSize >= 64) {
    std::byte line[64];
    for (int64_t at = 0; at < 64; at += kSize) std::memcpy(line + at, from, kSize);
    for (; (i * kSize) + 64 <= count * kSize; i += 64 / kSize)
      std::memcpy(to + i * kSize, line, 64);
  }
  for (; i < count; ++i) std::memcpy(to + i * to_step * kSize, from + i * from_step * kSize, kSize);
}

template <class Word>
void copy_by_rows(const std::byte* from, std::byte* to, const Layouts& layouts) {
  constexpr int64_t kSize = sizeof(Word);
  const auto& shape = layouts.shape;
  const auto& strides = layouts.strides;
  const int64_t width = shape.back();
  const int64_t from_step = strides[0].back();
  const int64_t to_step = strides[1].back();
  const int64_t grain = from_step == 1 && to_step == 1 ? kGrainBytes / kSize : kGrain;
  parallel_for(product(shape), grain, [&](int64_t begin, int64_t end) {
    Odometer<2> row({shape.data(), shape.size() - 1}, {strides[0].data(), strides[1].data()},
                    begin / width);
    for (int64_t column = begin % width; begin < end; column = 0, row.next()) {
      const int64_t count = std::min(width - column, end - begin);
      copy_row<Word>(from + (row.offset(0) + column * from_step) * kSize, from_step,
                     to + (row.offset(1) + column * to_step) * kSize, to_step, count);
      begin += count;
    }
  });
}

/// For a source that is dense along `axis` where the destination is dense along the last one.
/// Square tiles use every cache line that they touch on both sides.
template <class Word>
void copy_by_tiles(const std::byte* from, std::byte* to, Layouts layouts, size_t axis) {
  constexpr int64_t kSize = sizeof(Word);
  constexpr int64_t kTile = 128 / std::max<int64_t>(kSize, 2);
  Shape& shape = layouts.shape;
  const int64_t height = shape[axis];
  const int64_t width = shape.back();
  const int64_t from_step = layouts.strides[0].back();
  const int64_t to_step = layouts.strides[1].back();
  const int64_t to_row = layouts.strides[1][axis];
  for (const size_t tiled : {axis, shape.size() - 1}) shape[tiled] = ceil_div(shape[tiled], kTile);
  Strides places[2] = {Strides(shape.size(), 0), Strides(shape.size(), 0)};
  places[0][axis] = places[1].back() = kTile;
  for (Strides& steps : layouts.strides) {
    steps[axis] *= kTile;
    steps.back() *= kTile;
  }

  parallel_for(product(shape), grain_for(kTile * kTile), [&](int64_t begin, int64_t end) {
    Odometer<4> tile(
        shape,
        {layouts.strides[0].data(), layouts.strides[1].data(), places[0].data(), places[1].data()},
        begin);
    // Rows that are a power of two apart evict each other, so each is read just once, into here.
    alignas(64) std::byte staged[kTile * kTile * kSize];
    for (; begin < end; ++begin, tile.next()) {
      const int64_t rows = std::min(kTile, height - tile.offset(2));
      const int64_t columns = std::min(kTile, width - tile.offset(3));
      for (int64_t column = 0; column < columns; ++column) {
        std::memcpy(staged + column * kTile * kSize,
                    from + (tile.offset(0) + column * from_step) * kSize, rows * kSize);
      }
      for (int64_t row = 0; row < rows; ++row) {
        copy_row<Word>(staged + row * kSize, kTile, to + (tile.offset(1) + row * to_row) * kSize,
                       to_step, columns);
      }
    }
  });
}

template <class Word>
void copy_words(const std::byte* from, std::byte* to, const Layouts& layouts) {
  const Strides& steps = layouts.strides[0];
  const size_t dense_axis = std::ranges::find(steps, 1) - steps.begin();
  constexpr int64_t kShortestTile = 8;
  if (dense_axis + 1 < steps.size() && std::abs(steps.back()) > 1 &&
      layouts.shape[dense_axis] >= kShortestTile) {
    copy_by_tiles<Word>(from, to, layouts, dense_axis);
  } else {
    copy_by_rows<Word>(from, to, layouts);
  }
}

}  // namespace

void copy(const Tensor& source, const Tensor& destination) {
  if (source.size() == 0) return;
  Layouts layouts{source.shape, {source.strides, destination.strides}};
  collapse(layouts.shape, layouts.strides);
  constexpr decltype(&copy_words<uint8_t>) kBySize[] = {copy_words<uint8_t>, copy_words<uint16_t>,
                                                        copy_words<uint32_t>, copy_words<uint64_t>};
  kBySize[std::countr_zero<uint64_t>(source.itemsize())](source.data, destination.data, layouts);
}

Tensor row_major(const Tensor& tensor) {
  if (tensor.is_row_major()) {
    // Axes of length 1 may have any stride, which callers should not have to allow for.
    return tensor.view(tensor.shape, row_major_strides(tensor.shape));
  }
  Tensor packed = Tensor::empty(tensor.shape, tensor.dtype);
  copy(tensor, packed);
  return packed;
}

Tensor with_dense_rows(const Tensor& tensor) {
  if (tensor.ndim() == 0 || tensor.stride(-1) == 1) return tensor;
  if (tensor.dim(-1) > 1) return row_major(tensor);
  Tensor same = tensor;
  same.strides.back() = 1;
  return same;
}

void fill_zeros(const Tensor& tensor) {
  parallel_for(tensor.nbytes(), kGrainBytes, [&](int64_t begin, int64_t end) {
    std::memset(tensor.data + begin, 0, end - begin);
  });
}

}  // namespace brazen::cpu
