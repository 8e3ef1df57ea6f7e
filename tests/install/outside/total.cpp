// Prints the sum, over the ranks, of one more than each rank's number.

#include <brazen/comm.h>

#include <cstdio>

int main() {
  const brazen::comm::Group world = brazen::comm::init();
  int value = world.rank() + 1;
  world.all_sum(&value, &value, sizeof value, brazen::int32);
  std::printf("total=%d\n", value);
}
