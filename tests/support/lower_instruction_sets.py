"""Prints the instruction sets below the one that Brazen picks on this machine."""

import brazen.core as mx

LEVELS = ["portable", "avx2", "avx512"]

print(*LEVELS[: LEVELS.index(mx.device_info(mx.cpu)["instruction_set"])])
