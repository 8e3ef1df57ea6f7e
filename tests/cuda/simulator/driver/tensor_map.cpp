#include "machine/tensor_map.h"

#include <cstring>

#include "driver/entry.h"
#include "machine/device.h"
#include "ptx/opcode.h"

using namespace simulator;

namespace {

static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

// In the order of CUtensorMapDataType.
constexpr std::array<char, 5> kTypes[] = {{"u8"},  {"u16"}, {"u32"}, {"s32"}, {"u64"},
                                          {"s64"}, {"f16"}, {"f32"}, {"f64"}, {"bf16"}};

void set_axis(TensorMap& map, int axis, u64 size, u64 stride, u32 box, u32 step) {
  if (size == 0 || size > u64{1} << 32) fault("axis %d cannot have the size %lu", axis, size);
  if (axis > 0 && (stride % 16 || stride >> 40)) {
    fault("the stride of axis %d, %lu, must be a multiple of 16 below 2^40", axis, stride);
  }
  if (box == 0 || box > 256) fault("the box cannot have %u elements on axis %d", box, axis);
  if (step == 0 || step > 8) fault("axis %d cannot have the element stride %u", axis, step);
  map.sizes[axis] = size;
  map.strides[axis] = stride;
  map.box[axis] = box;
  map.steps[axis] = axis == 0 ? 1 : step;
}

void check_box(const TensorMap& map) {
  const u64 row = map.box[0] * map.strides[0];
  if (row % 16) fault("a row of the box has %lu bytes, which is no multiple of 16", row);
  if (map.span > 16 && row > map.span) {
    fault("a row of the box has %lu bytes, more than the swizzle's %d", row, map.span);
  }
  if (row < map.span) fault("rows narrower than the swizzle are not simulated");
}

}  // namespace

CUresult cuTensorMapEncodeTiled(CUtensorMap* result, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return in_context(__func__, [&] {
    if (device().arch < 90) fault("tensor maps need sm_90");
    if (!result || reinterpret_cast<u64>(result) % 64) fault("the map must be aligned to 64 bytes");
    if (!address || reinterpret_cast<u64>(address) % 16) fault("the data must be aligned to 16");
    if (rank == 0 || rank > TensorMap::kMaxRank) fault("the rank cannot be %u", rank);
    if (!sizes || !strides || !box || !steps) fault("an array of sizes or strides is null");
    if (promotion > CU_TENSOR_MAP_L2_PROMOTION_L2_256B) fault("the L2 promotion is unknown");
    if (type >= std::size(kTypes) || interleave || swizzle > CU_TENSOR_MAP_SWIZZLE_128B) {
      fault("that type, interleave or swizzle is not simulated");
    }
    const Type element = type_named(kTypes[type].data());
    if (fill && !element.is_float()) fault("only floats can be filled with NaN");
    TensorMap map{.address = reinterpret_cast<u64>(address),
                  .rank = u8(rank),
                  .span = u8(16 << swizzle),
                  .fills_nan = fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
                  .type = kTypes[type]};
    for (u32 i = 0; i < rank; ++i) {
      set_axis(map, i, sizes[i], i ? strides[i - 1] : element.bytes(), box[i], steps[i]);
    }
    for (u32 i = rank; i < TensorMap::kMaxRank; ++i) set_axis(map, i, 1, 0, 1, 1);
    check_box(map);
    std::memcpy(result->opaque, &map, sizeof map);
  });
}
