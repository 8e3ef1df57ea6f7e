// Kernels that test the simulator's arithmetic, scheduling and faults.

#define KERNEL extern "C" __global__ void

template <class T>
void apply_functions(const T* in, T* out) {
  const T x = in[threadIdx.x];
  const T results[] = {sin(x),  cos(x),        pow(fabs(x), T(0.3)),
                       erf(x),  fmod(x, T(7)), log1p(fabs(x)),
                       tanh(x), rint(x),       exp(-fabs(x))};
  for (int i = 0; i < 9; ++i) out[i * blockDim.x + threadIdx.x] = results[i];
}

KERNEL functions_float32(const float* in, float* out) { apply_functions(in, out); }
KERNEL functions_float64(const double* in, double* out) { apply_functions(in, out); }

KERNEL narrow(const float* in, unsigned short* halves, float* back, int* whole) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(halves[i]) : "f"(in[i]));
  asm("cvt.f32.f16 %0, %1;" : "=f"(back[i]) : "h"(halves[i]));
  whole[i] = __float2int_rd(in[i]);
}

KERNEL integers(const int* in, int* out) {
  const int a = in[threadIdx.x], b = in[threadIdx.x + 32] | 1;
  const int results[] = {a / b,           a % b,
                         __mulhi(a, b),   a >> (b & 31),
                         __popc(a),       __clz(a),
                         int(__brev(a)),  int(__byte_perm(a, b, 0x4073)),
                         __dp4a(a, b, 5), int(__funnelshift_l(a, b, 7))};
  for (int i = 0; i < 10; ++i) out[i * 32 + threadIdx.x] = results[i];
}

// Each block waits for the total of the block after it.
KERNEL suffix_sums(const int* in, volatile int* totals) {
  __shared__ int sum;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  int value = 0;
  for (int i = 0; i < in[blockIdx.x * blockDim.x + threadIdx.x]; ++i) value += i % 3 == 0;
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  if (threadIdx.x % 32 == 0) atomicAdd(&sum, value);
  if (__syncthreads_count(threadIdx.x % 2) != blockDim.x / 2) __trap();
  if (threadIdx.x > 0) return;
  const bool last = blockIdx.x + 1 == gridDim.x;
  while (!last && totals[blockIdx.x + 1] < 0) __nanosleep(20);
  totals[blockIdx.x] = sum + (last ? 0 : totals[blockIdx.x + 1]);
}

KERNEL misbehave(int* data, int how) {
  extern __shared__ int shared[];
  if (how == 0) data[threadIdx.x + 1] = 0;
  if (how == 1) shared[threadIdx.x] = 0;
  if (how == 2) *reinterpret_cast<int2*>(data + threadIdx.x) = {};
  while (how == 3 && !*static_cast<volatile int*>(data)) continue;
  if (how == 4) asm volatile("pmevent 1;");
}
