// The functions behind printf and assert.

#include <cstdio>
#include <cstring>

#include "instructions/floats.h"
#include "machine/access.h"

namespace simulator {
namespace {

// One thread's view of a call's arguments.
struct Caller {
  u64 load(u64 address, u64 bytes, Space space = Space::generic) const {
    u64 value = 0;
    std::memcpy(&value, Access(warp, space).bytes(lane, address, bytes, bytes), bytes);
    return value;
  }

  u64 argument(const Operand& operand, u64 bytes = 8) const {
    return load(warp.address(operand, lane), bytes, Space::local);
  }

  std::string string(u64 address) const {
    std::string result;
    while (const char c = load(address++, 1)) result += c;
    return result;
  }

  Warp& warp;
  int lane;
};

// Formats one conversion, and moves `values` past what it used.
std::string convert(const Caller& caller, const std::string& conversion, u64& values) {
  const char kind = conversion.back();
  if (kind == '%') return "%";
  const bool is_float = std::strchr("aAeEfFgG", kind);
  const u64 bytes = is_float || conversion.find_first_of("lzps") != conversion.npos ? 8 : 4;
  values = round_up(values, bytes) + bytes;
  const u64 value = caller.load(values - bytes, bytes);
  if (kind == 's') return text(conversion.c_str(), caller.string(value).c_str());
  if (is_float) return text(conversion.c_str(), as_f64(value));
  return bytes == 8 ? text(conversion.c_str(), value) : text(conversion.c_str(), u32(value));
}

void print(Warp& warp, const Instruction& call, Mask mask) {
  for (const int lane : Lanes{mask}) {
    const Caller caller{warp, lane};
    const std::string format = caller.string(caller.argument(call.operands[1]));
    u64 values = caller.argument(call.operands[2]);
    std::string output;
    for (size_t i = 0; i < format.size(); ++i) {
      const size_t end =
          format[i] == '%' ? format.find_first_of("%cdiouxXpsaAeEfFgG", i + 1) : format.npos;
      if (end == format.npos) {
        output += format[i];
      } else {
        output += convert(caller, format.substr(i, end + 1 - i), values);
        i = end;
      }
    }
    std::fputs(output.c_str(), stdout);
  }
  std::fflush(stdout);
}

void fail_assertion(Warp& warp, const Instruction& call, Mask) {
  const Caller caller{warp, warp.culprit};
  fault("%s:%lu: the assertion `%s` failed",
        caller.string(caller.argument(call.operands[1])).c_str(),
        caller.argument(call.operands[2], 4),
        caller.string(caller.argument(call.operands[0])).c_str());
}

const Decodes kDecoders[] = {{{"vprintf"}, [](Opcode&) { return Action(print); }},
                             {{"__assertfail"}, [](Opcode&) { return Action(fail_assertion); }}};

}  // namespace
}  // namespace simulator
