#pragma once

// The scans, with the logarithm and exponential of complex numbers, which are slow to compile.

// clang-format off
#include "cuda/kernels/complex_math.cuh"
#include "cuda/kernels/scan/scan_columns.cuh"
#include "cuda/kernels/scan/scan_rows.cuh"
// clang-format on
