// The vector kernels of each instruction set against the scalar decoders, on arrays that end where
// an unreadable page begins.

#include "cpu/quant/quantized_kernels.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "core/layout.h"
#include "quant/blocks.h"

namespace brazen::cpu {
namespace {

using namespace quant;

template <class T>
class Fenced {
 public:
  explicit Fenced(int64_t count)
      : page_(sysconf(_SC_PAGESIZE)), bytes_(round_up(count * int64_t{sizeof(T)}, page_)) {
    start_ = static_cast<std::byte*>(
        mmap(nullptr, bytes_ + page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (start_ == MAP_FAILED || mprotect(start_ + bytes_, page_, PROT_NONE) != 0)
      throw std::bad_alloc();
    items = {reinterpret_cast<T*>(start_ + bytes_) - count, static_cast<size_t>(count)};
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { munmap(start_, bytes_ + page_); }

  std::byte* bytes() const { return reinterpret_cast<std::byte*>(items.data()); }

  std::span<T> items;

 private:
  int64_t page_, bytes_;
  std::byte* start_;
};

struct FloatMatrix : Fenced<float> {
  FloatMatrix(int64_t rows, int64_t row_length) : Fenced(rows * row_length), columns(row_length) {
    for (int64_t row = 0; row < rows; ++row)
      starts.push_back(bytes() + row * columns * sizeof(float));
  }
  float& at(int64_t row, int64_t column) const { return items[row * columns + column]; }
  FloatRows rows(int64_t count) const { return {starts.data(), count, float32}; }

  int64_t columns;
  std::vector<std::byte*> starts;
};

template <class Block>
float block_value(const Byte* row, int64_t i) {
  return reinterpret_cast<const Block*>(row)[i / Block::kLength].value(i % Block::kLength);
}

/// Random weights, all finite, with enough rows and columns to leave every kind of remainder.
struct RandomWeights {
  static constexpr int64_t kRows = 37;

  explicit RandomWeights(const Format& of)
      : format(of),
        groups(1024 / of.group_size + 1),
        columns(groups * of.group_size),
        codes(kRows * groups * of.block_bytes),
        small_scales(kRows * groups),
        scales(kRows * groups),
        biases(kRows * groups) {
    std::mt19937 random(format.id);
    std::uniform_real_distribution<float> uniform(-1, 1);
    // Around 1 as E4M3 for 56, and as E8M0 for 127.
    for (Byte& scale : small_scales.items)
      scale = (format.scales == Scales::e4m3 ? 56 : 127) - random() % 4;
    for (float& scale : scales.items) scale = uniform(random);
    for (float& bias : biases.items) bias = std::ldexp(uniform(random), format.bits);
    for (int64_t group = 0; group < kRows * groups; ++group) {
      for (bool finite = false; !finite;) {
        for (Byte& code : codes.items.subspan(group * format.block_bytes, format.block_bytes))
          code = random();
        finite = true;
        for (int i = 0; i < format.group_size; ++i)
          finite = finite && std::isfinite(decode(group * format.group_size + i));
      }
      for (int i = 0; i < format.group_size; ++i)
        values.push_back(decode(group * format.group_size + i));
    }
  }

  /// Rows follow each other without a gap, so they decode as one long row.
  float decode(int64_t i) const {
    using Decoder = float (*)(const Byte*, int64_t);
    static constexpr Decoder kBlocks[] = {
        block_value<BlockQ4_0>, block_value<BlockQ4_1>,  block_value<BlockQ5_0>,
        block_value<BlockQ5_1>, block_value<BlockQ8_0>,  block_value<BlockQ2K>,
        block_value<BlockQ3K>,  block_value<BlockQ4K>,   block_value<BlockQ5K>,
        block_value<BlockQ6K>,  block_value<BlockIq4Nl>, block_value<BlockIq4Xs>};
    const Byte* row = codes.items.data();
    if (format.has_biases())
      return affine_value(row, scales.items.data(), biases.items.data(), format.group_size,
                          format.bits, i);
    if (format.encoding == Encoding::mxfp4) return mxfp4_value(row, small_scales.items.data(), i);
    if (format.encoding == Encoding::mxfp8) return mxfp8_value(row, small_scales.items.data(), i);
    if (format.encoding == Encoding::nvfp4) return nvfp4_value(row, small_scales.items.data(), i);
    return kBlocks[static_cast<int>(format.encoding) - static_cast<int>(Encoding::q4_0)](row, i);
  }

  PackedMatrix matrix() const {
    PackedMatrix w{&format, kRows, columns, {codes.bytes(), groups * format.block_bytes},
                   {},      {},    uint8};
    if (format.has_scales()) w.scales = {small_scales.bytes(), groups};
    if (format.has_biases()) {
      w.scales = {scales.bytes(), groups * 4};
      w.biases = {biases.bytes(), groups * 4};
      w.scale_dtype = float32;
    }
    return w;
  }

  const Format& format;
  int64_t groups, columns;
  Fenced<Byte> codes, small_scales;
  Fenced<float> scales, biases;
  std::vector<float> values;
};

template <class Body>
void for_each_instruction_set(const Body& body) {
  for (const Isa isa : available_isas()) {
    SCOPED_TRACE(name_of(isa));
    body(isa, BRAZEN_OF_ISA(isa, quantized_kernels)());
  }
}

/// What the largest activation of a step is rounded to. docs/quantized-kernels.md says why.
int largest_activation(Isa isa, const Format& format) {
  using enum Encoding;
  const Encoding of = format.encoding;
  const bool can_pair =
      format.bits <= 4 && (of == affine || of == q4_0 || of == q4_1 || of == q4_k);
  return isa == Isa::avx512 && can_pair ? 120 : 127;
}

/// Integers, with the largest in every step, so that rounding them to int8 loses nothing.
void fill_with_bytes(const FloatMatrix& x, int largest) {
  std::mt19937 random(x.columns);
  std::uniform_int_distribution<int> uniform(-largest, largest);
  for (size_t i = 0; i < x.items.size(); ++i)
    x.items[i] = static_cast<float>(i % 16 == 3 ? largest : uniform(random));
}

/// A float32 sum of n terms errs by about sqrt(n) * 2^-24 of their magnitudes: under 2e-6 here.
void expect_sum(float found, const float* a, const float* b, int64_t b_stride, int64_t count) {
  double sum = 0, magnitudes = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double term = double{a[i]} * b[i * b_stride];
    sum += term;
    magnitudes += std::abs(term);
  }
  EXPECT_NEAR(found, sum, 2e-6 * magnitudes);
}

void multiply(const ProductKernels& kernels, const PackedMatrix& w, const FloatRows& x,
              const FloatRows& out) {
  const Fenced<std::byte> arranged(x.count * kernels.token_bytes(w));
  kernels.arrange(w, x, 0, x.count, arranged.bytes());
  kernels.multiply(w, 0, w.rows, arranged.bytes(), out);
}

class QuantizedKernel : public testing::TestWithParam<int> {
 protected:
  const RandomWeights weights{formats()[GetParam()]};
  const PackedMatrix w = weights.matrix();
};

TEST_P(QuantizedKernel, DecodesBitForBitAsTheScalarDecoder) {
  for_each_instruction_set([&](Isa /*isa*/, const QuantizedKernels& kernels) {
    const FloatMatrix out(w.rows, w.columns);
    kernels.decode(w, {nullptr, 0, w.rows, 0, w.columns, out.bytes(), w.columns, float32, false});
    EXPECT_EQ(std::memcmp(out.bytes(), weights.values.data(), out.items.size_bytes()), 0);
  });
}

TEST_P(QuantizedKernel, ATokensProductIsRightWhateverComesWithIt) {
  constexpr int64_t kTokens = 35;  // Enough for paired tiles.
  const FloatMatrix x(kTokens, w.columns), all(kTokens, w.rows);
  for_each_instruction_set([&](Isa isa, const QuantizedKernels& kernels) {
    fill_with_bytes(x, largest_activation(isa, weights.format));
    // Outliers are multiplied apart, so they lose nothing either.
    for (int64_t token = 0; token < kTokens; token += 2) {
      for (const int64_t column : {token % 16 / 2 + 4, int64_t{17}, w.columns - 1})
        x.items[token * w.columns + column] = 54321.5F;
    }
    for (const bool int8 : {false, kernels.has_integer_codes(weights.format)}) {
      multiply(int8 ? kernels.int8 : kernels.exact, w, x.rows(kTokens), all.rows(kTokens));
      for (const int64_t token : {int64_t{0}, kTokens - 1}) {
        for (int64_t row = 0; row < w.rows; ++row) {
          expect_sum(all.at(token, row), &x.at(token, 0), &weights.values[row * w.columns], 1,
                     w.columns);
        }
      }
      for (int64_t tokens = 1; int8 && tokens < kTokens; tokens += tokens < 11 ? 1 : 7) {
        const FloatMatrix some(tokens, w.rows);
        multiply(kernels.int8, w, x.rows(tokens), some.rows(tokens));
        EXPECT_EQ(std::memcmp(some.bytes(), all.bytes(), some.items.size_bytes()), 0) << tokens;
      }
    }
  });
}

TEST_P(QuantizedKernel, MultipliesUntransposed) {
  const int64_t tokens = 1 + GetParam() % kFewTokens;
  const FloatMatrix x(tokens, w.rows), out(tokens, w.columns);
  fill_with_bytes(x, INT8_MAX);
  for_each_instruction_set([&](Isa /*isa*/, const QuantizedKernels& kernels) {
    for (int64_t first = 0; first < w.columns; first += kSpan) {
      kernels.multiply_untransposed(w, first, std::min(kSpan, w.columns - first), x.rows(tokens),
                                    out.rows(tokens));
    }
    for (int64_t column = 0; column < w.columns; ++column) {
      expect_sum(out.at(tokens - 1, column), &x.at(tokens - 1, 0), &weights.values[column],
                 w.columns, w.rows);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(EveryFormat, QuantizedKernel,
                         testing::Range(0, static_cast<int>(formats().size())));

}  // namespace
}  // namespace brazen::cpu
