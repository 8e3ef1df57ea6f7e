#pragma once

// Arrays that are read from a file when they are evaluated.

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/graph/op.h"
#include "core/tensor.h"
#include "io/source.h"

namespace brazen::io {

/// The most arrays in one file. The largest models have a few hundred thousand.
inline constexpr int64_t kMaxArrays = int64_t{1} << 20;

/// Writes every element of each output, which is row-major host memory. It may run on any thread,
/// and again after it has failed.
using Fill = std::function<void(const Source& source, std::span<const Tensor> outputs)>;

/// Arrays that `fill` gives their values: lazily if the source lasts, and otherwise now.
Arrays load_with(const SharedSource& source, const std::vector<Spec>& outputs, Fill fill);

/// An array whose elements lie at `offset` just as they do in memory. It may be mapped.
array load_plain(const SharedSource& source, int64_t offset, const Spec& spec);

/// Runs `body(first, count)` over pieces of `items` items that each take `item_bytes` in the file,
/// on the pool if the source allows it.
void for_each_piece(const Source& source, int64_t items, int64_t item_bytes,
                    const std::function<void(int64_t first, int64_t count)>& body);

/// Reads a range on the pool.
void read_in_pieces(const Source& source, int64_t offset, int64_t bytes, std::byte* destination);

/// Makes every non-zero byte a 1, since any other bool is undefined in C++.
void normalize_bools(std::byte* data, int64_t count);

/// A shape that a file declares for the array `name`. Fails if it has too many axes, or if its size
/// could overflow at the widest dtype.
Shape checked_shape(const Source& source, std::string_view name, std::span<const uint64_t> lengths);

}  // namespace brazen::io
