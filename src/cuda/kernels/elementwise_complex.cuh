#pragma once

#include "cuda/kernels/complex_math.cuh"
#include "cuda/kernels/elementwise.cuh"
