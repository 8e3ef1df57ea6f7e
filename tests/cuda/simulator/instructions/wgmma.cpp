// The matrix instructions of a warpgroup. Each warp computes its 16 rows at once. The wait then
// checks that the operands in shared memory stayed as they were, and until the wait
// `Warp::ready_after` guards the accumulators.

#include <cstring>

#include "instructions/fragments.h"
#include "instructions/lanewise.h"
#include "machine/access.h"
#include "machine/tensor_map.h"

namespace simulator {
namespace {

constexpr int kGroupWarps = 4;
// Every shape is 32 bytes deep.
constexpr int kDepthChunks = 2;

// An operand in shared memory, made of tiles of 8 lines of 16 bytes.
class SharedOperand {
 public:
  SharedOperand(const Warp& warp, const Operand& operand, bool transposed)
      : transposed_(transposed) {
    const Row& values = warp.row(operand);
    const u64 descriptor = values[0];
    for (const u64 value : values) {
      if (value != descriptor) fault("the lanes give different matrix descriptors");
    }
    if (descriptor >> 49 & 7) fault("a descriptor's base offset is not simulated");
    start_ = (descriptor & 0x3FFF) << 4;
    leading_ = (descriptor >> 16 & 0x3FFF) << 4;
    stride_ = (descriptor >> 32 & 0x3FFF) << 4;
    span_ = descriptor >> 62 ? 256 >> (descriptor >> 62) : 16;
  }

  /// The canonical layouts of the PTX ISA. A line runs along K, or along M or N if transposed.
  u64 line_address(int tile, int depth, int line) const {
    u64 offset = line * span_;
    if (span_ == 16) {
      offset += tile * stride_ + depth * leading_;
    } else if (transposed_) {
      offset += tile * 16 % span_ + tile * 16 / span_ * leading_ + depth * stride_;
    } else {
      offset += tile * stride_ + depth * 16;
    }
    return swizzled((start_ + offset) & 0x3FFFF, span_);
  }

  bool transposed() const { return transposed_; }

 private:
  bool transposed_;
  u64 start_, leading_, stride_, span_;
};

// A line that has been read, and what it held.
struct Line {
  const u8* place;
  std::array<u32, 4> words;
};

// Reads rows 8 * tile to 8 * tile + 7 into `to`, from row `first` on.
template <int rows>
void read_tile(Access& access, const SharedOperand& operand, int tile, Elements elements,
               Matrix<rows>& to, int first, std::vector<Line>& seen) {
  const int per_word = 32 / elements.bits();
  for (int depth = 0; depth < kDepthChunks; ++depth) {
    for (int i = 0; i < 8; ++i) {
      Line line{access.bytes(0, operand.line_address(tile, depth, i), 16, 16)};
      std::memcpy(line.words.data(), line.place, 16);
      seen.push_back(line);
      int j = 0;
      for (const u32 word : line.words) {
        for (int shift = 0; shift < 32; shift += elements.bits(), ++j) {
          float& target = operand.transposed() ? to[depth * 8 + i][first + j]
                                               : to[depth * 4 * per_word + j][first + i];
          target = elements(word >> shift);
        }
      }
    }
  }
}

void check_unchanged(const std::vector<Line>& seen) {
  for (const Line& line : seen) {
    if (std::memcmp(line.place, line.words.data(), 16) != 0) {
      fault("an operand of a wgmma changed in shared memory before this wait");
    }
  }
}

Action multiply(Opcode& opcode) {
  const auto shape = opcode.shape();
  const int tiles = shape[1] / 8, depth = shape[2];
  const Type d = opcode.type(0), a = opcode.type(1), b = opcode.type(2);
  opcode.ignore({"satfinite"});
  // After scale-d come the signs of floats, and then, for 16 bits, the transpositions.
  const auto& given = opcode.operands;
  const bool from_registers = given[1].items.size() > 1;
  const size_t count = !a.is_float() ? 4 : a.bits != 16 ? 6 : from_registers ? 7 : 8;
  if (given.size() != count) fault("it should have %zu operands", count);
  const bool negates = a.is_float() && given[4].offset != given[5].offset;
  const bool transposes_a = count == 8 && given[6].offset;
  const bool transposes_b = count > 6 && given.back().offset;
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    if (!warp.converge_whole(mask)) return;
    const auto& operands = instruction.operands;
    Access access(warp, Space::shared);
    std::vector<Line> seen;
    seen.reserve((tiles + 2) * kDepthChunks * 8);
    Matrix<16> left{};
    if (from_registers) read_fragment<16>(warp, operands[1], Elements(a), left);
    for (int half = 0; half < 2 && !from_registers; ++half) {
      read_tile<16>(access, {warp, operands[1], transposes_a}, warp.index % kGroupWarps * 2 + half,
                    Elements(a), left, 8 * half, seen);
    }
    for (int k = 0; negates && k < depth; ++k) {
      for (float& value : left[k]) value = -value;
    }
    const SharedOperand source(warp, operands[2], transposes_b);
    const bool adds = warp.where(operands[3].reg, operands[3].negated);
    for (int tile = 0; tile < tiles; ++tile) {
      Matrix<8> right;
      read_tile<8>(access, source, tile, Elements(b), right, 0, seen);
      const int* sums = operands[0].items.data() + tile * d.bits / 8;
      multiply_tile(warp, left, right, 16, depth, {d, adds ? sums : nullptr}, {d, sums});
    }
    for (const Line& line : seen) warp.block->check_fenced(line.place);
    warp.products.add([seen = std::move(seen)] { check_unchanged(seen); });
    warp.ready_after.resize(warp.launch->kernel.registers);
    for (const int reg : operands[0].items) warp.ready_after[reg] = warp.products.committed + 1;
  };
}

// The four warps work as one, so after the wait any of them may free the operands.
void wait(Warp& warp, const Instruction& instruction, Mask mask) {
  if (!warp.converge_whole(mask)) return;
  const size_t first = warp.index / kGroupWarps * kGroupWarps;
  if (first + kGroupWarps > warp.block->warps.size()) fault("the warpgroup lacks warps");
  Warp* group = &warp.block->warps[first];
  const u64 count = warp.products.all_but(instruction.operands[0].offset);
  for (int i = 0; i < kGroupWarps; ++i) {
    if (group[i].products.committed < count) return warp.park(mask, warp.at);
  }
  for (int i = 0; i < kGroupWarps; ++i) group[i].products.finish_first(count);
  warp.readable = std::max(warp.readable, count);
}

void commit(Warp& warp, const Instruction&, Mask mask) {
  if (!warp.converge_whole(mask)) return;
  ++warp.products.committed;
  warp.block->progressed = true;
}

Action decode_wgmma(Opcode& opcode) {
  opcode.require_arch(90);
  opcode.ignore({"sync", "aligned"});
  if (opcode.has("mma_async")) return multiply(opcode);
  if (opcode.has("wait_group")) return wait;
  if (opcode.has("commit_group")) return commit;
  return opcode.has("fence") ? no_action() : Action{};
}

const Decodes kWgmma({"wgmma"}, decode_wgmma);

}  // namespace
}  // namespace simulator
