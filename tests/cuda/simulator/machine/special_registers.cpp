#include "machine/special_registers.h"

#include "machine/device.h"
#include "machine/warp.h"

namespace simulator {
namespace {

using Value = decltype(SpecialRegister::value);

template <int axis>
Value along_axis(std::string_view name) {
  if (name == "%tid") return [](const Warp& w, int lane) -> u64 { return w.thread(lane)[axis]; };
  if (name == "%ntid") return [](const Warp& w, int) -> u64 { return w.launch->block[axis]; };
  if (name == "%ctaid") return [](const Warp& w, int) -> u64 { return w.block->index[axis]; };
  if (name == "%nctaid") return [](const Warp& w, int) -> u64 { return w.launch->grid[axis]; };
  return nullptr;
}

constexpr std::pair<std::string_view, Value> kScalars[] = {
    {"WARP_SZ", [](const Warp&, int) -> u64 { return kLanes; }},
    {"%laneid", [](const Warp&, int lane) -> u64 { return lane; }},
    {"%warpid", [](const Warp& w, int) -> u64 { return w.index; }},
    {"%smid", [](const Warp& w, int) -> u64 { return w.block->index[0] % device().processors; }},
    {"%nsmid", [](const Warp&, int) -> u64 { return device().processors; }},
    {"%lanemask_eq", [](const Warp&, int lane) -> u64 { return lane_bit(lane); }},
    {"%lanemask_lt", [](const Warp&, int lane) { return low_bits(lane); }},
    {"%lanemask_le", [](const Warp&, int lane) { return low_bits(lane + 1); }},
    {"%lanemask_gt", [](const Warp&, int lane) { return ~low_bits(lane + 1); }},
    {"%lanemask_ge", [](const Warp&, int lane) { return ~low_bits(lane); }},
    {"%dynamic_smem_size", [](const Warp& w, int) -> u64 { return w.launch->dynamic_shared; }},
    // Time stands still.
    {"%clock", [](const Warp&, int) -> u64 { return 0; }},
    {"%clock64", [](const Warp&, int) -> u64 { return 0; }},
    {"%globaltimer", [](const Warp&, int) -> u64 { return 0; }}};

}  // namespace

Value special_register(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find('.'));
  if (name.ends_with(".x")) return along_axis<0>(stem);
  if (name.ends_with(".y")) return along_axis<1>(stem);
  if (name.ends_with(".z")) return along_axis<2>(stem);
  for (const auto& [known, value] : kScalars) {
    if (name == known) return value;
  }
  return nullptr;
}

}  // namespace simulator
