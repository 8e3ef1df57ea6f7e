#pragma once

#include <cstddef>
#include <cstdint>

/// Where the host can reach `bytes` of simulated device memory. Unless one live allocation holds
/// them all, it prints the reason and gives null. The simulated libcuda exports it.
extern "C" void* brazen_simulator_host_pointer(std::uint64_t address, std::size_t bytes);
