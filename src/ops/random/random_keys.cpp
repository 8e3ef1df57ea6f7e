// Keys, each thread's own key, and the bits that every distribution is made from.

#include <random>

#include "brazen/elementwise.h"
#include "brazen/indexing.h"
#include "brazen/random.h"
#include "core/ops/random.h"
#include "core/system/fork.h"
#include "core/threefry.h"
#include "ops/random/random_parts.h"
#include "ops/rules.h"

namespace brazen::random {
namespace {

void require_key(std::string_view op, const array& key) {
  if (key.dtype() != uint32 || free_shape(key) != Shape{2}) {
    fail(op, "A key must be uint32 of shape (2,), not ", key.dtype(), " of shape ", key.shape(),
         ".");
  }
}

enum class Origin { none, entropy, seed };
constinit thread_local Origin key_origin = Origin::none;

/// A forked child goes on with a seed's numbers, but must not repeat its parent's unseeded ones.
void forget_unseeded_key() {
  if (key_origin == Origin::entropy) key_origin = Origin::none;
}

const RegisterForkHandlers kFork(ForkRank::random_key, {.child = forget_unseeded_key});

/// Until it is seeded, each thread has numbers of its own.
array& thread_key() {
  thread_local array current = key(0);
  if (key_origin == Origin::none) {
    std::random_device entropy;
    current = array({entropy(), entropy()}, uint32);
    key_origin = Origin::entropy;
  }
  return current;
}

/// Splits the thread's key in two, keeps the first and gives the second.
array next_key() {
  array& current = thread_key();
  const Node& node = *current.node();
  if (!node.is_available() || node.is_traced() || node.stream.device.type != DeviceType::cpu) {
    const array pair = split(current);
    current = take(pair, 0, 0);
    return take(pair, 1, 0);
  }
  // A known key is split here and now, so that draws do not hang on a chain of all earlier ones.
  uint32_t words[2];
  current.copy_elements(words, uint32);
  uint32_t kept[2] = {0, 1};
  uint32_t given[2] = {2, 3};
  for (int i = 0; i < 2; ++i) threefry(words[0], words[1], kept[i], given[i]);
  current = array(kept, {2});
  return {given, {2}};
}

Specs bits_infer(const Inference& in) {
  const auto& [shape, dtype] = in.requested;
  checked_size(in.name, shape);
  require_spec(in, 0, join(dims(shape, 0, in.ndim(0) - 1), {2}), uint32);
  if (!is_unsigned(dtype) || dtype == uint64) fail(in.name, "Cannot give bits as ", dtype, ".");
  return {shape, dtype};
}

const RegisterRules kRandomBits(op::kRandomBits, {.infer = bits_infer,
                                                  .vmap = leading_axes_vmap,
                                                  .zero_derivative = true});

}  // namespace

array key(uint64_t seed) {
  return array({static_cast<uint32_t>(seed >> 32), static_cast<uint32_t>(seed)});
}

array split(const array& key, int64_t num) {
  require_key("split", key);
  if (num < 0) fail("split", "Cannot split a key into ", num, " keys.");
  return bits({num, 2}, 4, key);
}

void seed(uint64_t seed) { set_state(key(seed)); }

array state() { return thread_key(); }

void set_state(const array& key) {
  resume_state(key);
  key_origin = Origin::seed;
}

void resume_state(const array& key) {
  require_key("random.state", key);
  thread_key() = key;
}

array key_or_next(const OptionalArray& key) {
  if (key) require_key("random", *key);
  return key ? *key : next_key();
}

array word(const Shape& shape, const array& key, uint32_t index) {
  // Seeds are small, so other words' keys are kept far from theirs.
  constexpr uint32_t kGoldenRatio = 0x9E3779B9;
  return bits(shape, 4, index == 0 ? key : key ^ array(index * kGoldenRatio, uint32));
}

array bits(const Shape& shape, int width, const OptionalArray& key) {
  if (width != 1 && width != 2 && width != 4) {
    fail("bits", "The width must be 1, 2 or 4 bytes, not ", width, ".");
  }
  checked_size("random", shape);  // Before a key is used up.
  const Dtype dtype = width == 4 ? uint32 : width == 2 ? uint16 : uint8;
  return apply_op("random", op::kRandomBits, {key_or_next(key)}, {}, {shape, dtype});
}

}  // namespace brazen::random
