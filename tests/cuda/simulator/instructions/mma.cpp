// The matrix instructions of one warp.

#include <cmath>
#include <cstring>

#include "instructions/fragments.h"
#include "machine/access.h"

namespace simulator {
namespace {

Action multiply(Opcode& opcode) {
  opcode.ignore({"sync", "aligned"});
  const auto shape = opcode.shape();
  const int rows = shape[0], depth = shape[2];
  const Type d = opcode.type(0), a = opcode.type(1), b = opcode.type(2), c = opcode.type(3);
  if (!opcode.has("row") || !opcode.has("col") || a.bits > 32 || (rows == 8 && a.is_float())) {
    fault("that layout or type is not simulated");
  }
  if (rows == 16 && (a.kind != Kind::f16 || depth > 8)) opcode.require_arch(80);
  if (a.is_float() && a.bits == 8) opcode.require_arch(89);
  // Sums of bytes are taken not to overflow.
  opcode.ignore({"satfinite"});
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    if (!warp.converge_whole(mask)) return;
    const auto& operands = instruction.operands;
    Matrix<16> left;
    Matrix<8> right;
    read_fragment<16>(warp, operands[1], Elements(a), left);
    read_fragment<8>(warp, operands[2], Elements(b), right);
    multiply_tile(warp, left, right, rows, depth, {c, operands[3].items.data()},
                  {d, operands[0].items.data()});
  };
}

// Transposes a tile of 8 by 8 halves.
Row transposed(const Row& words) {
  Row result;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int source = lane % 4 * 8 + lane / 8, shift = lane / 4 % 2 * 16;
    result[lane] = (words[source] >> shift & 0xFFFF) | (words[source + 4] >> shift & 0xFFFF) << 16;
  }
  return result;
}

// ldmatrix and stmatrix. Lane l gives the address of row l % 8 of tile l / 8.
Action move_tiles(Opcode& opcode) {
  opcode.ignore({"sync", "aligned", "m8n8", "x1", "x2", "x4"});
  const bool loads = opcode.name == "ldmatrix", transposes = opcode.has("trans");
  if (!loads) opcode.require_arch(90);
  const Space space = opcode.space();
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    if (!warp.converge_whole(mask)) return;
    const std::vector<int>& tiles = instruction.operands[!loads].items;
    Access access(warp, space);
    std::array<u8*, kLanes> rows;
    for (size_t lane = 0; lane < 8 * tiles.size(); ++lane) {
      rows[lane] = access.bytes(lane, instruction.operands[loads], 16);
      if (!loads) warp.block->note_store(rows[lane]);
    }
    for (size_t tile = 0; tile < tiles.size(); ++tile) {
      Row words{};
      if (!loads) words = transposes ? transposed(warp.row(tiles[tile])) : warp.row(tiles[tile]);
      for (int lane = 0; lane < kLanes; ++lane) {
        void *place = rows[8 * tile + lane / 4] + lane % 4 * 4, *word = &words[lane];
        std::memcpy(loads ? word : place, loads ? place : word, 4);
      }
      if (loads) warp.write(tiles[tile], transposes ? transposed(words) : words, mask);
    }
  };
}

Action transpose(Opcode& opcode) {
  opcode.ignore({"sync", "aligned", "m8n8", "trans"});
  return [](Warp& warp, const Instruction& instruction, Mask mask) {
    if (!warp.converge_whole(mask)) return;
    warp.write(instruction.operands[0].reg, transposed(warp.row(instruction.operands[1])), mask);
  };
}

// Accumulator i of lane l is at row l / 4 + i / 2 * 8, column l % 4 * 2 + i % 2.
void add_accumulators(const Warp& warp, Accumulators c, int i, std::array<float, kLanes>& sums) {
  const bool halves = c.type.bits == 16;
  const Row& old = warp.row(c.registers[halves ? i / 2 : i]);
  if (halves) {
    for (int lane = 0; lane < kLanes; ++lane)
      sums[lane] += widen(Kind::f16, old[lane] >> i % 2 * 16);
  } else {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += as_f32(old[lane]);
  }
}

const Decodes kDecoders[] = {
    {{"mma"}, multiply}, {{"ldmatrix", "stmatrix"}, move_tiles}, {{"movmatrix"}, transpose}};

}  // namespace

void multiply_tile(Warp& warp, const Matrix<16>& a, const Matrix<8>& b, int rows, int depth,
                   Accumulators c, Accumulators d) {
  std::array<Row, 4> results;
  for (int half = 0; half < rows / 8; ++half) {
    float products[8][8] = {};
    for (int k = 0; k < depth; ++k) {
#pragma GCC unroll 8
      for (int m = 0; m < 8; ++m) {
        const float left = a[k][half * 8 + m];
        for (int n = 0; n < 8; ++n) products[m][n] = std::fma(left, b[k][n], products[m][n]);
      }
    }
    for (int i = 2 * half; i < 2 * half + 2; ++i) {
      std::array<float, kLanes> sums;
      for (int lane = 0; lane < kLanes; ++lane)
        sums[lane] = products[lane / 4][lane % 4 * 2 + i % 2];
      if (c.registers && c.type.is_float()) add_accumulators(warp, c, i, sums);
      Row& result = results[d.type.bits == 16 ? half : i];
      if (d.type.kind == Kind::f32) {
        for (int lane = 0; lane < kLanes; ++lane) result[lane] = bits_of(sums[lane]);
        continue;
      }
      for (int lane = 0; lane < kLanes; ++lane) {
        if (d.type.is_float()) {
          result[lane] = narrow(Kind::f16, sums[lane]) << i % 2 * 16 | (i % 2 ? result[lane] : 0);
        } else {
          result[lane] = i64(sums[lane]) + (c.registers ? warp.row(c.registers[i])[lane] : 0);
        }
      }
    }
  }
  for (int i = 0; i < rows * d.type.bits / 128; ++i)
    warp.write(d.registers[i], results[i], kAllLanes);
}

}  // namespace simulator
