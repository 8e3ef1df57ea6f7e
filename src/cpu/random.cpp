#include "cpu/random.h"

#include <cstring>

#include "core/ops/random.h"
#include "core/runtime/backend.h"
#include "core/threefry.h"
#include "cpu/copy.h"
#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

// Counters in one piece of work. It divides 2^32, so a piece has one key.
constexpr int64_t kPiece = 2048;

/// Writes one piece of a key's `count` words.
void generate_piece(const uint32_t* key, int64_t piece, int64_t count, uint32_t* words) {
  const int64_t half = ceil_div(count, 2);
  const int64_t begin = piece * kPiece;
  const int64_t end = std::min(half, begin + kPiece);
  const int64_t paired_end = std::min(end, count / 2);
  const uint32_t key0 = key[0] ^ static_cast<uint32_t>(begin >> 32);
  random_kernels().threefry_run(key0, key[1], begin, begin + half, paired_end - begin,
                                words + begin, words + begin + half);
  if (paired_end < end) {
    auto x = static_cast<uint32_t>(paired_end);
    uint32_t y = 0;
    threefry(key0, key[1], x, y);
    words[paired_end] = x;
  }
}

/// Writes `count` words for each key.
void generate(const Tensor& keys, int64_t count, uint32_t* words) {
  const int64_t pieces = ceil_div(ceil_div(count, 2), kPiece);
  const int64_t grain = grain_for(std::min(count, 2 * kPiece));
  parallel_for(keys.size() / 2 * pieces, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = i / pieces;
      generate_piece(keys.as<uint32_t>() + 2 * row, i % pieces, count, words + row * count);
    }
  });
}

void random_bits_kernel(Task& task) {
  const Tensor keys = row_major(task.input(0));
  const int64_t rows = keys.size() / 2;
  const Tensor& out = task.allocate();
  const int64_t bytes = out.nbytes() / rows;
  const int64_t count = ceil_div(bytes, 4);
  if (bytes % 4 == 0) return generate(keys, count, out.as<uint32_t>());

  const Scratch<uint32_t> words(rows * count);
  generate(keys, count, words.data());
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(out.data + row * bytes, words.data() + row * count, bytes);
  }
}

const RegisterKernel kRandomBits(op::kRandomBits, DeviceType::cpu, random_bits_kernel);

}  // namespace
}  // namespace brazen::cpu
