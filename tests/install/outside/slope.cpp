// Prints the derivative of 2 sin(x) at 0 and 1.

#include <brazen/brazen.h>
#include <brazen/cuda.h>

#include <cstdio>

int main() {
  namespace bz = brazen;
  const auto slope = bz::grad([](const bz::array& x) { return bz::sum(bz::sin(x) * 2); });
  for (const float value : slope(bz::array({0.0, 1.0})).to_vector<float>()) {
    std::printf("%.7f\n", value);
  }
}
