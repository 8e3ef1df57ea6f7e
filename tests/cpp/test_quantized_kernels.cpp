// The vector kernels of each instruction set against scalar decoding, on arrays that end where
// an unreadable page begins.

#include "cpu/quant/quantized_kernels.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "core/layout.h"
#include "cpu/quant/dispatch.h"
#include "quant/block_reader.h"

namespace brazen::cpu {

BRAZEN_SIMD_TABLE(int, everywhere)
BRAZEN_SIMD_TABLE(int, from_avx2)
const int portable::everywhere = 1, avx2::everywhere = 2, avx2::from_avx2 = 3;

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

/// Random weights, far from overflow, with enough rows and columns to leave every kind of
/// remainder.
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
    values.resize(kRows * columns);
    for (int64_t group = 0; group < kRows * groups; ++group) {
      const std::span<float> decoded(&values[group * format.group_size], format.group_size);
      do {
        for (Byte& code : codes.items.subspan(group * format.block_bytes, format.block_bytes))
          code = random();
        decode(group, decoded.data());
      } while (!std::ranges::all_of(decoded, [](float value) { return std::abs(value) < 1e12F; }));
    }
  }

  /// Rows follow each other without a gap, so their groups are numbered as those of one long row.
  void decode(int64_t group, float* out) const {
    const Byte* bytes = &codes.items[group * format.block_bytes];
    if (!format.has_scales())
      return visit_block(format, [&]<class Block>() { decode_block<Block>(bytes, out); });
    const auto small_scale = format.scales == Scales::e4m3 ? from_e4m3 : from_e8m0;
    const auto small_float = format.bits == 4 ? from_e2m1 : from_e4m3;
    for (int i = 0; i < format.group_size; ++i) {
      const unsigned code = stream_code(bytes, format.bits, i);
      out[i] = format.has_biases()
                   ? scales.items[group] * static_cast<float>(code) + biases.items[group]
                   : small_scale(small_scales.items[group]) * small_float(code);
    }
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
    body(isa);
  }
}

/// What the largest activation of a step is rounded to. docs/quantized-kernels.md says why.
int largest_activation(Isa isa, const Format& format) {
  const bool can_pair = format.has_scales() ? format.has_biases() && format.bits <= 4
                                            : visit_block(format, []<class Block>() {
                                                return Block::kStep == 32 && Block::kLargest <= 15;
                                              });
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

void multiply(const MatmulKernel& kernel, const PackedMatrix& w, const FloatRows& x,
              const FloatRows& out, bool one_stream) {
  const Fenced<std::byte> packed(x.count * kernel.token_bytes(w));
  const MatmulJob job{&w, x, {out}, packed.bytes(), one_stream};
  kernel.pack(job, 0, x.count);
  kernel.multiply(job, 0, w.rows);
}

/// Whether a row of the table takes only activations that may be rounded.
bool rounds(const MatmulRow& row, const PackedMatrix& w) {
  return row.supports({w, 1, true, true}) && !row.supports({w, 1, true, false});
}

class QuantizedKernel : public testing::TestWithParam<int> {
 protected:
  const RandomWeights weights{formats()[GetParam()]};
  const PackedMatrix w = weights.matrix();
};

TEST_P(QuantizedKernel, DecodesBitForBitAsTheScalarDecoder) {
  for_each_instruction_set([&](Isa isa) {
    const FloatMatrix out(w.rows, w.columns);
    dequantizer(isa)->decode(
        w, {nullptr, 0, w.rows, 0, w.columns, out.bytes(), w.columns, float32, false});
    EXPECT_EQ(std::memcmp(out.bytes(), weights.values.data(), out.items.size_bytes()), 0);
  });
}

TEST_P(QuantizedKernel, ATokensProductIsRightWhateverComesWithIt) {
  constexpr int64_t kTokens = 35;  // Enough for Winograd's microkernel.
  const FloatMatrix x(kTokens, w.columns), all(kTokens, w.rows);
  for_each_instruction_set([&](Isa isa) {
    fill_with_bytes(x, largest_activation(isa, weights.format));
    // Outliers are multiplied apart, so they lose nothing either.
    for (int64_t token = 0; token < kTokens; token += 2) {
      for (const int64_t column : {token % 16 / 2 + 4, int64_t{17}, w.columns - 1})
        x.items[token * w.columns + column] = 54321.5F;
    }
    for (const MatmulKernel* kernel : {float_gemv(isa), int8_gemm(isa)}) {
      if (!kernel->supports(w, kTokens)) continue;
      multiply(*kernel, w, x.rows(kTokens), all.rows(kTokens), false);
      for (const int64_t token : {int64_t{0}, kTokens - 1}) {
        for (int64_t row = 0; row < w.rows; ++row) {
          expect_sum(all.at(token, row), &x.at(token, 0), &weights.values[row * w.columns], 1,
                     w.columns);
        }
      }
    }
    const MatmulKernel& inherited_gemm = *int8_gemm(base_of(isa));
    if ((isa == Isa::avxvnni || isa == Isa::i8mm) && inherited_gemm.supports(w, kTokens)) {
      const FloatMatrix on_base(kTokens, w.rows);
      multiply(inherited_gemm, w, x.rows(kTokens), on_base.rows(kTokens), false);
      EXPECT_EQ(std::memcmp(on_base.bytes(), all.bytes(), all.items.size_bytes()), 0);
    }
    for (const MatmulRow& row : matmul_table()) {
      const MatmulKernel* kernel = rounds(row, w) ? row.kernel(isa) : nullptr;
      for (int64_t tokens = 1; kernel != nullptr && tokens < kTokens;
           tokens += tokens < 11 ? 1 : 7) {
        for (int one_stream = 0; one_stream <= int{tokens < 20}; ++one_stream) {
          if (!kernel->supports(w, tokens)) continue;
          const FloatMatrix some(tokens, w.rows);
          multiply(*kernel, w, x.rows(tokens), some.rows(tokens), one_stream != 0);
          EXPECT_EQ(std::memcmp(some.bytes(), all.bytes(), some.items.size_bytes()), 0)
              << row.name << " " << tokens;
        }
      }
    }
  });
}

TEST_P(QuantizedKernel, AnExpertReadsNoFurtherThanTheRowsAfterIt) {
  const FloatMatrix x(1, w.columns), whole(1, w.rows);
  fill_with_bytes(x, INT8_MAX);
  for_each_instruction_set([&](Isa isa) {
    const MatmulKernel* kernel = int8_gemv_rowwise(isa);
    if (kernel == nullptr || !kernel->supports(w, 1)) return;
    multiply(*int8_gemv(isa), w, x.rows(1), whole.rows(1), false);
    for (const int64_t rows_after : {0, 1}) {
      PackedMatrix expert = w;
      expert.rows = 32;
      expert.rows_after = rows_after;
      const int64_t first = w.rows - expert.rows - rows_after;
      for (ByteRows* array : {&expert.codes, &expert.scales, &expert.biases})
        array->data += first * array->stride;
      const FloatMatrix out(1, expert.rows);
      multiply(*kernel, expert, x.rows(1), out.rows(1), true);
      EXPECT_EQ(std::memcmp(out.bytes(), &whole.at(0, first), out.items.size_bytes()), 0);
    }
  });
}

TEST_P(QuantizedKernel, MultipliesUntransposed) {
  const int64_t tokens = 1 + GetParam() % kFewTokens;
  const FloatMatrix x(tokens, w.rows), out(tokens, w.columns);
  fill_with_bytes(x, INT8_MAX);
  for_each_instruction_set([&](Isa isa) {
    const MatmulJob job{&w, x.rows(tokens), {out.rows(tokens)}, nullptr, false};
    for (int64_t first = 0; first < w.columns; first += kChunk)
      float_gemv_transposed(isa)->multiply(job, first, std::min(first + kChunk, w.columns));
    for (int64_t column = 0; column < w.columns; ++column) {
      expect_sum(out.at(tokens - 1, column), &x.at(tokens - 1, 0), &weights.values[column],
                 w.columns, w.rows);
    }
  });
}

TEST_P(QuantizedKernel, TheNumberOfTokensNeverDecidesWhetherTheyAreRounded) {
  const bool has_integers =
      weights.format.encoding != Encoding::mxfp8 && weights.format.encoding != Encoding::nf4;
  for (int64_t tokens = 1; tokens < 5000; tokens += 1 + tokens / 40) {
    const auto row = [&](bool transpose, bool int8) {
      return *choose_matmul({w, tokens, transpose, int8}).row;
    };
    EXPECT_EQ(rounds(row(true, true), w), has_integers) << tokens;
    EXPECT_EQ(row(true, false).name, tokens <= 32 ? "float_gemv" : "dense_gemm");
    EXPECT_EQ(row(false, true).name, tokens <= 8 ? "float_gemv_transposed" : "dense_gemm");
  }
}

TEST(InstructionSets, ALevelInheritsWhatItDoesNotOverride) {
  EXPECT_EQ(everywhere(Isa::neon), &portable::everywhere);
  EXPECT_EQ(everywhere(Isa::avx512), &avx2::everywhere);
  EXPECT_EQ(from_avx2(Isa::avx512), &avx2::from_avx2);
  EXPECT_EQ(from_avx2(Isa::avxvnni), &avx2::from_avx2);
  EXPECT_EQ(from_avx2(Isa::neon), nullptr);
}

INSTANTIATE_TEST_SUITE_P(EveryFormat, QuantizedKernel,
                         testing::Range(0, static_cast<int>(formats().size())));

}  // namespace
}  // namespace brazen::cpu
