#include "comm/call.h"

#include "comm/error.h"

namespace brazen::comm {

const char* name_of(Kind kind) {
  constexpr const char* kNames[] = {"barrier",    "all_sum",   "all_max", "all_min", "sum_scatter",
                                    "all_gather", "broadcast", "send",    "recv",    "split"};
  return kNames[static_cast<int>(kind)];
}

std::string describe(const Call& call) {
  constexpr const char* kDtypes[kDtypeCount] = {
      "bool",  "uint8", "uint16",  "uint32",  "uint64",  "int8",     "int16",
      "int32", "int64", "float16", "float32", "float64", "bfloat16", "complex64"};
  const int dtype = static_cast<int>(call.dtype);
  if (call.kind > Kind::split || dtype >= kDtypeCount) return "something unknown";
  if (call.kind == Kind::barrier || call.kind == Kind::split) return name_of(call.kind);
  std::string text = cat(name_of(call.kind), " of ", call.bytes, " bytes of ", kDtypes[dtype]);
  if (call.kind == Kind::broadcast) text += cat(" with root ", call.peer);
  return text;
}

void disagree(int rank, const Call& call, int other_rank, const Call& other_call) {
  throw Failure("The ranks disagree: rank ", rank, " called ", describe(call), ", but rank ",
                other_rank, " called ", describe(other_call), ".");
}

}  // namespace brazen::comm
