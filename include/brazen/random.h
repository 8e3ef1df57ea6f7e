#pragma once

// Random numbers from the Threefry-2x32 counter generator. A key is two uint32 words, and the same
// key always gives the same values. A call without a key splits one off the calling thread's.

#include "brazen/array.h"

namespace brazen::random {

array key(uint64_t seed);
/// `num` independent keys, as the rows of a matrix.
array split(const array& key, int64_t num = 2);

/// Sets the calling thread's key to `key(seed)`.
void seed(uint64_t seed);
/// The calling thread's key.
array state();
/// Sets it, which counts as seeding.
void set_state(const array& key);
/// Sets it to a key that came from `state`, which does not. Only a seeded key survives a `fork`.
void resume_state(const array& key);

/// Unsigned integers of `width` bytes (1, 2 or 4), with every bit random.
array bits(const Shape& shape, int width = 4, const OptionalArray& key = std::nullopt);

/// Uniform in [low, high). The bounds broadcast to `shape`.
array uniform(const array& low, const array& high, const Shape& shape = {}, Dtype dtype = float32,
              const OptionalArray& key = std::nullopt);
/// Uniform in [0, 1).
array uniform(const Shape& shape, Dtype dtype = float32, const OptionalArray& key = std::nullopt);
/// Integers in [low, high). The dtype must have them all.
array randint(const array& low, const array& high, const Shape& shape = {}, Dtype dtype = int32,
              const OptionalArray& key = std::nullopt);

array normal(const Shape& shape = {}, Dtype dtype = float32,
             const OptionalArray& loc = std::nullopt, const OptionalArray& scale = std::nullopt,
             const OptionalArray& key = std::nullopt);
/// Standard normal values, given that they lie between the bounds.
array truncated_normal(const array& lower, const array& upper,
                       const std::optional<Shape>& shape = std::nullopt, Dtype dtype = float32,
                       const OptionalArray& key = std::nullopt);
/// Vectors with that mean and covariance; `shape` broadcasts against their leading axes.
array multivariate_normal(const array& mean, const array& cov, const Shape& shape = {},
                          Dtype dtype = float32, const OptionalArray& key = std::nullopt);
array gumbel(const Shape& shape = {}, Dtype dtype = float32,
             const OptionalArray& key = std::nullopt);
array laplace(const Shape& shape = {}, Dtype dtype = float32, double loc = 0, double scale = 1,
              const OptionalArray& key = std::nullopt);

/// True with probability `p`.
array bernoulli(const array& p = array(0.5F), const std::optional<Shape>& shape = std::nullopt,
                const OptionalArray& key = std::nullopt);
/// uint32 indices along `axis`, drawn from the softmax of `logits`. The result has the shape of the
/// other axes, or `shape`, or that of the other axes followed by `num_samples`.
array categorical(const array& logits, int axis = -1,
                  const std::optional<Shape>& shape = std::nullopt,
                  std::optional<int64_t> num_samples = std::nullopt,
                  const OptionalArray& key = std::nullopt);

/// The entries of `x` along an axis, shuffled.
array permutation(const array& x, int axis = 0, const OptionalArray& key = std::nullopt);
/// 0 to x - 1, shuffled, as uint32.
array permutation(int64_t x, const OptionalArray& key = std::nullopt);

}  // namespace brazen::random
