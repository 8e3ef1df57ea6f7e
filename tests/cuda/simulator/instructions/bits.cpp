// Logic, shifts and bit fields.

#include "instructions/lanewise.h"

namespace simulator {
namespace {

constexpr u64 kNotFound = 0xFFFFFFFF;

Action logic(Opcode& opcode) {
  if (opcode.name == "and") return lanewise(opcode, [](u64 a, u64 b) { return a & b; });
  if (opcode.name == "or") return lanewise(opcode, [](u64 a, u64 b) { return a | b; });
  if (opcode.name == "xor") return lanewise(opcode, [](u64 a, u64 b) { return a ^ b; });
  if (opcode.name == "not") return lanewise(opcode, [](u64 a) { return ~a; });
  const Integer read(opcode.type());
  return lanewise(opcode, [=](u64 a) -> u64 { return read(a) == 0; });
}

Action lookup_logic(Opcode& opcode) {
  return lanewise(opcode, [](u64 a, u64 b, u64 c, u64 table) {
    const auto select = [](u64 by, u64 set, u64 clear) { return (by & set) | (~by & clear); };
    const auto by_c = [=](int i) { return select(c, -(table >> (i + 1) & 1), -(table >> i & 1)); };
    return select(a, select(b, by_c(6), by_c(4)), select(b, by_c(2), by_c(0)));
  });
}

Action shift(Opcode& opcode) {
  const Integer read(opcode.type());
  if (opcode.name == "shl") {
    return lanewise(opcode, [](u64 a, u64 b) { return u32(b) < 64 ? a << u32(b) : 0; });
  }
  if (read.sign) {
    return lanewise(opcode, [=](u64 a, u64 b) { return i64(read(a)) >> std::min(u32(b), 63u); });
  }
  return lanewise(opcode, [=](u64 a, u64 b) { return u32(b) < 64 ? read(a) >> u32(b) : 0; });
}

// A bit count under .wrap or .clamp.
struct Count {
  explicit Count(Opcode& opcode) : wraps(opcode.choice({"wrap", "clamp"}) == 0) {}
  u32 operator()(u64 count) const { return wraps ? count & 31 : std::min(u32(count), 32u); }
  bool wraps;
};

Action funnel_shift(Opcode& opcode) {
  const bool left = opcode.choice({"l", "r"}) == 0;
  const Count count(opcode);
  return lanewise(opcode, [=](u64 a, u64 b, u64 c) {
    return (b << 32 | u32(a)) >> (left ? 32 - count(c) : count(c));
  });
}

Action field_mask(Opcode& opcode) {
  const Count count(opcode);
  return lanewise(opcode, [=](u64 a, u64 b) { return low_bits(count(b)) << count(a); });
}

Action permute(Opcode& opcode) {
  return lanewise(opcode, [](u64 a, u64 b, u64 c) {
    const u64 bytes = b << 32 | u32(a);
    u64 result = 0;
    for (int i = 0; i < 4; ++i, c >>= 4) {
      const u64 byte = bytes >> 8 * (c & 7) & 0xFF;
      result |= (c & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
    }
    return result;
  });
}

Action extract_field(Opcode& opcode) {
  const Integer read(opcode.type());
  return lanewise(opcode, [=](u64 a, u64 b, u64 c) -> u64 {
    const u64 start = b & 0xFF, length = std::min<u64>(c & 0xFF, 64);
    if (length == 0) return 0;
    if (!read.sign) return start < 64 ? read(a) >> start & low_bits(length) : 0;
    return Integer({Kind::signed_integer, int(length)})(i64(read(a)) >> std::min<u64>(start, 63));
  });
}

Action insert_field(Opcode& opcode) {
  return lanewise(opcode, [](u64 a, u64 b, u64 c, u64 d) {
    const u64 start = c & 0xFF;
    if (start >= 64) return b;
    const u64 field = low_bits(d & 0xFF) << start;
    return (b & ~field) | (a << start & field);
  });
}

Action count_bits(Opcode& opcode) {
  const Integer read(opcode.type());
  const int bits = opcode.type().bits;
  if (opcode.name == "popc") return lanewise(opcode, [=](u64 a) { return std::popcount(read(a)); });
  return lanewise(opcode, [=](u64 a) { return bits - std::bit_width(read(a)); });
}

Action reverse(Opcode& opcode) {
  return lanewise(opcode, [bits = opcode.type().bits](u64 a) {
    u64 result = 0;
    for (int i = 0; i < bits; ++i) result = result << 1 | (a >> i & 1);
    return result;
  });
}

Action find_highest(Opcode& opcode) {
  const Integer read(opcode.type());
  const int bits = opcode.type().bits;
  const bool as_shift = opcode.has("shiftamt");
  return lanewise(opcode, [=](u64 a) -> u64 {
    const int width = std::bit_width(a & read.sign ? ~read(a) : read(a));
    return width == 0 ? kNotFound : as_shift ? bits - width : width - 1;
  });
}

Action find_nth_set(Opcode& opcode) {
  return lanewise(opcode, [](u64 bits, u64 base, u64 offset) -> u64 {
    const int step = int(offset) < 0 ? -1 : 1;
    i64 left = i64{int(offset)} * step;
    if (left == 0) return u32(base) < 32 && bits >> u32(base) & 1 ? base : kNotFound;
    for (u32 place = base; place < 32; place += step) {
      if (bits >> place & 1 && --left == 0) return place;
    }
    return kNotFound;
  });
}

const Decodes kDecoders[] = {{{"and", "or", "xor", "not", "cnot"}, logic},
                             {{"lop3"}, lookup_logic},
                             {{"shl", "shr"}, shift},
                             {{"shf"}, funnel_shift},
                             {{"bmsk"}, field_mask},
                             {{"prmt"}, permute},
                             {{"bfe"}, extract_field},
                             {{"bfi"}, insert_field},
                             {{"popc", "clz"}, count_bits},
                             {{"brev"}, reverse},
                             {{"bfind"}, find_highest},
                             {{"fns"}, find_nth_set}};

}  // namespace
}  // namespace simulator
