#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

namespace simulator {

using u8 = std::uint8_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i64 = std::int64_t;

constexpr int kLanes = 32;
/// One bit for each lane of a warp.
using Mask = u32;
constexpr Mask kAllLanes = ~Mask{0};
/// One register in every lane. Bits above an instruction's type mean nothing.
using Row = std::array<u64, kLanes>;
/// Fills memory that nothing has written. It is a NaN in every float type.
constexpr u8 kPoison = 0xFF;

/// Something that a GPU or its driver would refuse, or that the simulator cannot do.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Throws a Fault with a message formatted as by printf.
[[noreturn, gnu::cold, gnu::format(printf, 1, 2)]] void fault(const char* format, ...);
[[gnu::format(printf, 1, 2)]] std::string text(const char* format, ...);

constexpr u64 low_bits(u64 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }
constexpr u64 round_up(u64 value, u64 step) { return (value + step - 1) / step * step; }
constexpr Mask lane_bit(int lane) { return Mask{1} << lane; }

/// The lanes of a mask, for a range-based loop.
struct Lanes {
  Mask mask;
  Lanes begin() const { return *this; }
  Lanes end() const { return {0}; }
  int operator*() const { return std::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
  bool operator==(const Lanes&) const = default;
};

}  // namespace simulator
