// cp.async.bulk and cp.reduce.async.bulk, plain or through a tensor map. A load poisons its target
// and lands when its mbarrier is waited for. A store reads its source when its group is.

#include <cstring>

#include "instructions/lanewise.h"
#include "instructions/mbarrier.h"
#include "instructions/reduction.h"
#include "machine/access.h"
#include "machine/tensor_map.h"

namespace simulator {
namespace {

constexpr u64 kChunk = 16;

// Sixteen bytes of shared memory. Only the first `valid` lie inside the global tensor.
struct Chunk {
  u8* shared;
  u8* global;
  u64 valid;
};

struct Transfer {
  std::vector<Chunk> chunks;
  u8 fill = 0;
  Type element;
};

Transfer plan_range(Warp& warp, int lane, const Operand& shared, const Operand& global, u32 size) {
  if (size % kChunk) fault("the size, %u, must be a multiple of 16", size);
  u8* near = Access(warp, Space::shared).bytes(lane, warp.address(shared, lane), size, kChunk);
  u8* far = Access(warp, Space::global).bytes(lane, warp.address(global, lane), size, kChunk);
  Transfer transfer;
  for (u64 i = 0; i < size; i += kChunk) transfer.chunks.push_back({near + i, far + i, kChunk});
  return transfer;
}

TensorMap read_map(Warp& warp, int lane, const Operand& tensor) {
  TensorMap map;
  Access access(warp, Space::generic);
  std::memcpy(&map, access.bytes(lane, warp.address(tensor, lane), sizeof map, 64), sizeof map);
  if (map.seal != TensorMap::kSeal) fault("the operand is not a tensor map");
  if (map.rank != tensor.items.size()) fault("the tensor map has %d axes", map.rank);
  return map;
}

Transfer plan_box(Warp& warp, int lane, const Operand& shared, const Operand& tensor, bool loads) {
  const TensorMap map = read_map(warp, lane, tensor);
  std::array<i64, TensorMap::kMaxRank> corner{}, counts{};
  u64 rows = 1;
  for (int axis = 0; axis < TensorMap::kMaxRank; ++axis) {
    if (axis < map.rank) corner[axis] = int(warp.row(tensor.items[axis])[lane]);
    if (corner[axis] < 0 && !loads) fault("a store cannot start at a negative coordinate");
    counts[axis] = (map.box[axis] + map.steps[axis] - 1) / map.steps[axis];
    if (axis > 0) rows *= counts[axis];
  }
  const i64 element = map.strides[0], first = corner[0] * element, end = map.sizes[0] * element;
  if (first % kChunk) fault("the box starts %ld bytes into a row: no multiple of 16", first);
  u64 place = warp.address(shared, lane);
  if (place % 128) fault("the shared address 0x%lx must be a multiple of 128", place);

  Transfer transfer{.fill = map.fills_nan ? kPoison : u8{0},
                    .element = type_named(map.type.data())};
  Access near(warp, Space::shared), far(warp, Space::global);
  for (u64 row = 0; row < rows; ++row) {
    u64 address = map.address, rest = row;
    bool inside = true;
    for (int axis = 1; axis < map.rank; ++axis) {
      const u64 index = corner[axis] + rest % counts[axis] * map.steps[axis];
      rest /= counts[axis];
      inside &= index < map.sizes[axis];
      address += index * map.strides[axis];
    }
    for (i64 byte = first; byte < first + counts[0] * element; byte += kChunk, place += kChunk) {
      const u64 valid = inside && byte >= 0 && byte < end ? std::min<u64>(end - byte, kChunk) : 0;
      u8* chunk = near.bytes(lane, swizzled(place, map.span), kChunk, kChunk);
      transfer.chunks.push_back(
          {chunk, valid ? far.bytes(lane, address + byte, valid, kChunk) : nullptr, valid});
    }
  }
  return transfer;
}

void start_load(Block& block, Transfer transfer, Mbarrier& barrier) {
  for (const Chunk& chunk : transfer.chunks) {
    std::memset(chunk.shared, kPoison, kChunk);
    block.note_store(chunk.shared, false);
  }
  barrier.defer(block, [transfer = std::move(transfer), &barrier] {
    for (const Chunk& chunk : transfer.chunks) {
      std::memset(chunk.shared, transfer.fill, kChunk);
      if (chunk.valid) std::memcpy(chunk.shared, chunk.global, chunk.valid);
    }
    barrier.expect(-i64(transfer.chunks.size() * kChunk));
  });
}

void store(const Transfer& transfer, int operation) {
  const Reduction reduce = operation < 0 ? nullptr : reduction(operation, transfer.element);
  const u64 step = transfer.element.bytes();
  for (const Chunk& chunk : transfer.chunks) {
    if (!reduce && chunk.valid) std::memcpy(chunk.global, chunk.shared, chunk.valid);
    for (u64 i = 0; reduce && i < chunk.valid; i += step) {
      u64 total = 0, term = 0;
      std::memcpy(&total, chunk.global + i, step);
      std::memcpy(&term, chunk.shared + i, step);
      total = reduce(total, term);
      std::memcpy(chunk.global + i, &total, step);
    }
  }
}

// A prefetch changes nothing, so only this shows that it is for the wrong place.
void check_prefetch(Warp& warp, const Instruction& instruction, Mask mask) {
  for (const int lane : Lanes{mask}) {
    warp.culprit = lane;
    const u32 size = warp.row(instruction.operands[1])[lane];
    if (size % kChunk) fault("the size, %u, must be a multiple of 16", size);
    Access(warp, Space::global)
        .bytes(lane, warp.address(instruction.operands[0], lane), size, kChunk);
  }
}

Action bulk_copy(Opcode& opcode) {
  if (!opcode.has("bulk") || opcode.choice({"commit_group", "wait_group"}) >= 0) return {};
  opcode.require_arch(90);
  opcode.ignore({"async", "1d", "2d", "3d", "4d", "5d", "tile", "L2", "L2::", "bulk_group",
                 "mbarrier::complete_tx::bytes"});
  const bool tensor = opcode.has("tensor");
  const Space to = opcode.space(), from = opcode.space();
  if (opcode.has("prefetch")) return tensor ? no_action() : Action(check_prefetch);
  if (to == from) fault("copies within a cluster are not simulated");
  const bool loads = to == Space::shared;
  const int operation = opcode.has("reduce") ? take_operation(opcode) : -1;
  const Type element = operation >= 0 && !tensor ? opcode.type() : Type{};
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    const auto& operands = instruction.operands;
    const Operand &shared = operands[!loads], &global = operands[loads];
    for (const int lane : Lanes{mask}) {
      warp.culprit = lane;
      Transfer transfer = tensor
                              ? plan_box(warp, lane, shared, global, loads)
                              : plan_range(warp, lane, shared, global, warp.row(operands[2])[lane]);
      if (!tensor) transfer.element = element;
      if (loads) {
        Mbarrier& barrier = Mbarrier::at(warp, Space::shared, operands[tensor ? 2 : 3], lane);
        start_load(*warp.block, std::move(transfer), barrier);
      } else {
        for (const Chunk& chunk : transfer.chunks) warp.block->check_fenced(chunk.shared);
        warp.bulk_stores[lane].add([=] { store(transfer, operation); });
      }
    }
  };
}

const Decodes kBulkCopy({"cp"}, bulk_copy);

}  // namespace
}  // namespace simulator
