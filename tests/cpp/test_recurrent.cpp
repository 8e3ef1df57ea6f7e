// The recurrent kernels and their gradients, against their float64 composites. These also run under
// the sanitizers and on each instruction set, so no length fills a vector or a chunk.

#include <gtest/gtest.h>

#include "brazen/brazen.h"

namespace brazen {
namespace {

/// Values in [low, high] that follow no short pattern.
array wave(const Shape& shape, double low = -0.4, double high = 0.4) {
  int64_t count = 1;
  for (const int64_t length : shape) count *= length;
  const array unit = (sin(square(arange(count, float32) + high)) + 1) / 2;
  return reshape(unit * (high - low) + low, shape);
}

void expect_like_float64(const Function& function, const Arrays& inputs) {
  const auto run = [&](Dtype dtype) {
    Arrays primals;
    for (const array& input : inputs) primals.push_back(astype(input, dtype));
    auto [results, gradients] = vjp(function, primals, function(primals));
    results.insert(results.end(), gradients.begin(), gradients.end());
    return results;
  };
  const StreamScope scope{Device(DeviceType::cpu)};
  const Arrays found = run(float32), expected = run(float64);
  for (size_t i = 0; i < found.size(); ++i) {
    const array error = max(abs(found[i] - expected[i])) / max(abs(expected[i]));
    EXPECT_LT(error.item<double>(), 2e-5) << "result " << i;
  }
}

TEST(Recurrence, EachRule) {
  for (const std::string_view rule : {"linear", "delta", "low_rank"}) {
    for (const int64_t steps : {2, 19}) {
      for (const int64_t gate_width : {1, 21}) {
        SCOPED_TRACE(testing::Message() << rule << " " << steps << " " << gate_width);
        const auto run = [&](const Arrays& x) {
          fast::RecurrenceOptions options{.rule = rule};
          if (rule == "low_rank") options.a = x[0] * 0.5, options.b = -x[1];
          return fast::linear_recurrence(x[0], x[1], x[2], x[3], x[4], x[5], std::nullopt, options);
        };
        expect_like_float64(run, {wave({1, steps, 1, 21}), wave({1, steps, 1, 21}, -0.3, 0.3),
                                  wave({1, steps, 2, 35}), wave({1, steps, 2, gate_width}, 0, 1),
                                  wave({1, steps, 2}, 0, 0.9), wave({1, 2, 35, 21})});
      }
    }
  }
}

TEST(Recurrence, SelectiveScan) {
  const auto run = [](const Arrays& x) {
    return fast::selective_scan(x[0], x[1], x[2], x[3], x[4], x[5], x[6]);
  };
  expect_like_float64(
      run, {wave({1, 35, 67}), wave({1, 35, 67}, 0, 1), wave({1, 35, 17}), wave({1, 35, 17}, 0, 1),
            wave({67, 17}, -2, 0), wave({67}), wave({1, 67, 17})});
}

TEST(Recurrence, CausalConvolution) {
  const auto run = [](const Arrays& x) {
    return fast::causal_conv1d(x[0], x[1], x[2], x[3], std::nullopt, std::nullopt, true);
  };
  for (const auto& [steps, channels] : {std::pair{1, 48}, {9, 21}}) {
    expect_like_float64(run, {wave({2, steps, channels}), wave({channels, 4, 1}), wave({channels}),
                              wave({2, 3, channels})});
  }
}

}  // namespace
}  // namespace brazen
