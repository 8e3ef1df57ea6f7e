#pragma once

// The part of cuFFT's binary interface that Brazen calls. NVIDIA's own header comes only with the
// library, which is 290 MB.

#include <driver_types.h>

#include <cstddef>

extern "C" {

constexpr int CUFFT_VER_MAJOR = 12;
constexpr int CUFFT_FORWARD = -1;
constexpr int CUFFT_INVERSE = 1;

enum cufftResult_t : unsigned {
  CUFFT_SUCCESS = 0,
  CUFFT_INVALID_PLAN = 1,
  CUFFT_ALLOC_FAILED = 2,
  CUFFT_INVALID_VALUE = 4,
  CUFFT_NOT_SUPPORTED = 16,
};
enum cufftType_t : unsigned { CUFFT_C2C = 41, CUFFT_R2C = 42, CUFFT_C2R = 44 };

using cufftResult = cufftResult_t;
using cufftType = cufftType_t;
using cufftHandle = int;
using cufftReal = float;
using cufftComplex = float2;

cufftResult cufftCreate(cufftHandle* handle);
cufftResult cufftDestroy(cufftHandle handle);
cufftResult cufftSetAutoAllocation(cufftHandle handle, int allocates);
cufftResult cufftSetStream(cufftHandle handle, cudaStream_t stream);
cufftResult cufftSetWorkArea(cufftHandle handle, void* work);
cufftResult cufftMakePlanMany64(cufftHandle handle, int rank, long long* n, long long* in_shape,
                                long long in_stride, long long in_row_stride, long long* out_shape,
                                long long out_stride, long long out_row_stride, cufftType type,
                                long long rows, size_t* work_bytes);

cufftResult cufftExecC2C(cufftHandle handle, cufftComplex* from, cufftComplex* to, int direction);
cufftResult cufftExecR2C(cufftHandle handle, cufftReal* from, cufftComplex* to);
cufftResult cufftExecC2R(cufftHandle handle, cufftComplex* from, cufftReal* to);
}
