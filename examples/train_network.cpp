// Trains a small network to tell two interlocked spirals apart, with the C++ API alone.
// It fails unless the network learns to classify points that it was not trained on.

#include <brazen/brazen.h>

#include <cmath>
#include <cstdio>
#include <exception>
#include <numbers>

namespace {

namespace bz = brazen;
using bz::array;
using bz::Arrays;

constexpr int64_t kPoints = 512;
constexpr int64_t kHidden = 32;
constexpr int kSteps = 400;
constexpr float kLearningRate = 0.1F;
constexpr float kMomentum = 0.9F;

struct Data {
  array points;  // (kPoints, 2)
  array labels;  // (kPoints), 0 or 1
};

// Each class is one noisy turn of a spiral, half a turn from the other. No line separates them.
Data make_spirals() {
  constexpr float kPi = std::numbers::pi_v<float>;
  const array labels = astype(bz::random::bernoulli(array(0.5F), bz::Shape{kPoints}), bz::int32);
  const array radius = bz::random::uniform(array(0.4F), array(2.4F), {kPoints});
  const array angle = (radius + labels) * kPi;
  const array points = bz::stack({radius * cos(angle), radius * sin(angle)}, 1);
  return {points + 0.05F * bz::random::normal({kPoints, 2}), labels};
}

// A weight and a bias for each layer.
Arrays make_parameters(const bz::Shape& widths) {
  Arrays parameters;
  for (size_t i = 1; i < widths.size(); ++i) {
    const float spread = 1 / std::sqrt(static_cast<float>(widths[i - 1]));
    parameters.push_back(spread * bz::random::normal({widths[i - 1], widths[i]}));
    parameters.push_back(bz::zeros({widths[i]}));
  }
  return parameters;
}

array logits_of(const Arrays& parameters, array x) {
  for (size_t i = 0; i < parameters.size(); i += 2) {
    if (i > 0) x = tanh(x);
    x = matmul(x, parameters[i]) + parameters[i + 1];
  }
  return x;
}

array loss_of(const Arrays& parameters, const Data& data) {
  return mean(bz::fast::cross_entropy(logits_of(parameters, data.points), data.labels));
}

// Gradient descent with momentum.
Arrays train(Arrays parameters, const Data& data) {
  const bz::Function gradients_at =
      bz::compile(bz::grad([&](const Arrays& values) { return loss_of(values, data); }));
  Arrays velocities;
  for (const array& parameter : parameters) velocities.push_back(zeros_like(parameter));

  for (int step = 1; step <= kSteps; ++step) {
    const Arrays gradients = gradients_at(parameters);
    for (size_t i = 0; i < parameters.size(); ++i) {
      velocities[i] = kMomentum * velocities[i] + gradients[i];
      parameters[i] = parameters[i] - kLearningRate * velocities[i];
    }
    // Arrays are lazy: without this, the graph of every step would pile up.
    bz::eval(parameters);
    if (step % 100 == 0) {
      std::printf("step %d: loss %.4f\n", step, loss_of(parameters, data).item<float>());
    }
  }
  return parameters;
}

bool network_learns() {
  bz::random::seed(0);
  const Data training = make_spirals();
  const Data held_out = make_spirals();
  const Arrays initial = make_parameters({2, kHidden, kHidden, 2});
  const Arrays trained = train(initial, training);

  const auto before = loss_of(initial, held_out).item<float>();
  const auto after = loss_of(trained, held_out).item<float>();
  const array guesses = argmax(logits_of(trained, held_out.points), 1);
  const auto accuracy = mean(equal(guesses, held_out.labels)).item<float>();
  std::printf("held out: loss %.4f before and %.4f after, accuracy %.3f\n", before, after,
              accuracy);
  return after < before / 10 && accuracy > 0.95F;
}

}  // namespace

int main() {
  try {
    if (network_learns()) return 0;
    std::fputs("The network did not learn.\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return 1;
}
