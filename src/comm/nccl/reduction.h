#pragma once

#include <optional>
#include <utility>

#include "comm/call.h"
#include "comm/nccl/api.h"

namespace brazen::comm::nccl {

struct Reduction {
  Type type;
  Op op;
  size_t item;
};

/// NCCL has no 16-bit integers, and its max and min drop a NaN.
inline std::optional<Reduction> reduction_for(const Call& call) {
  const Op op = call.kind == Kind::all_max ? kMax : call.kind == Kind::all_min ? kMin : kSum;
  if (call.dtype == bool_) return Reduction{kUint8, op == kSum ? kMax : op, 1};
  if (is_inexact(call.dtype) && op != kSum) return std::nullopt;
  const Dtype dtype = call.dtype == complex64 ? float32 : call.dtype;
  constexpr std::pair<Dtype, Type> kTypes[] = {
      {int8, kInt8},       {uint8, kUint8},      {int32, kInt32},     {uint32, kUint32},
      {int64, kInt64},     {uint64, kUint64},    {float16, kFloat16}, {float32, kFloat32},
      {float64, kFloat64}, {bfloat16, kBfloat16}};
  for (const auto& [ours, theirs] : kTypes) {
    if (ours == dtype) return Reduction{theirs, op, static_cast<size_t>(size_of(dtype))};
  }
  return std::nullopt;
}

}  // namespace brazen::comm::nccl
