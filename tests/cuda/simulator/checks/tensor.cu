// Kernels that test the simulator's matrix instructions and asynchronous copies, on float16.

#define KERNEL extern "C" __global__ void
#define SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])

struct alignas(64) TensorMap {
  char bytes[128];
};

unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

void store_sums(const float* sums, float* out) {
  const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  for (int i = 0; i < 4; ++i) out[(row + i / 2 * 8) * 8 + threadIdx.x % 4 * 2 + i % 2] = sums[i];
}

// out (16 x 8) = a (16 x 16) b (16 x 8).
KERNEL warp_product(const short* a, const short* b, float* out, int waits) {
  __shared__ alignas(16) short left[256], right[128];
  const int lane = threadIdx.x;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address(left + 8 * lane)),
               "l"(a + 8 * lane));
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(address(right + 4 * lane)),
               "l"(b + 4 * lane));
  if (waits) asm volatile("cp.async.wait_all;");
  __syncwarp();
  float sums[4] = {};
  asm volatile(
      "{ .reg .b32 a<4>, b<2>;"
      "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {a0, a1, a2, a3}, [%4];"
      "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {b0, b1}, [%5];"
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {a0, a1, a2, a3},"
      "{b0, b1}, {%0, %1, %2, %3}; }"
      : SUMS
      : "r"(address(left + lane % 16 * 16 + lane / 16 * 8)), "r"(address(right + lane % 16 * 8)));
  store_sums(sums, out);
}

void expect(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes));
}

void await(unsigned barrier, int parity) {
  asm volatile(
      "{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra L; }" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}

void load_box(void* to, const TensorMap& map, int x, int y, unsigned barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      "[%0], [%1, {%2, %3}], [%4];" ::"r"(address(to)),
      "l"(&map), "r"(x), "r"(y), "r"(barrier)
      : "memory");
}

unsigned long long describe(const void* start, int leading, int stride, int span) {
  const unsigned long long mode = span == 16 ? 0 : span == 128 ? 1 : span == 64 ? 2 : 3;
  return address(start) >> 4 | leading >> 4 << 16 | 1ull * stride >> 4 << 32 | mode << 62;
}

// out (64 x 8) = the transpose of a (64 x 64), times the transpose of b (8 x 64). A fifth warp
// loads both in boxes that are `span` bytes wide.
KERNEL group_product(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                     float* out, int span, int mistake) {
  __shared__ alignas(1024) char left[8192], right[1024];
  __shared__ unsigned long long full;
  const unsigned barrier = address(&full);
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier));
  __syncthreads();
  if (threadIdx.x == 128) {
    expect(barrier, 9216);
    for (int x = 0; x < 128; x += span) {
      load_box(left + 64 * x, a, x / 2, 0, barrier);
      load_box(right + 8 * x, b, x / 2, 0, barrier);
    }
  }
  if (threadIdx.x >= 128) return;
  await(barrier, 0);
  if (mistake == 3) right[0] = 0;
  float sums[4] = {};
  asm volatile("wgmma.fence.sync.aligned;" : SUMS);
  for (int k = 0; k < 64; k += 16) {
    const int down = 8 * span, across = 64 * span;
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 1, 0;"
        : SUMS
        : "l"(describe(left + k * span, span > 16 ? across : down, span > 16 ? down : across,
                       span)),
          "l"(describe(right + 2 * k / span * down + 2 * k % span, down, down, span)));
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  if (mistake == 1) store_sums(sums, out);
  if (mistake == 2) {
    ++right[0];
    asm volatile("fence.proxy.async;" ::: "memory");
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS::"memory");
  store_sums(sums, out);
}

// Adds the box of 8 by 32 at row -2, column 8 to that at row 10, column 16. `out` gets the latter
// as it lies in shared memory.
KERNEL add_box(const __grid_constant__ TensorMap map, short* out) {
  __shared__ alignas(1024) char box[512];
  __shared__ unsigned long long full;
  const unsigned barrier = address(&full);
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier));
  expect(barrier, 512);
  load_box(box, map, 8, -2, barrier);
  await(barrier, 0);
  asm volatile(
      "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {16, 10}], [%1];"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(&map),
      "r"(address(box))
      : "memory");
  expect(barrier, 512);
  load_box(box, map, 16, 10, barrier);
  await(barrier, 1);
  asm volatile(
      "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512;"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(out),
      "r"(address(box))
      : "memory");
}
