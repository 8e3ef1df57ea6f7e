// Stands in for both the CUDA driver and NCCL. Every call succeeds at once, and no rank's data
// reaches another, which is as much as NCCL promises to ranks that disagree.

#include <stdlib.h>
#include <string.h>

#define SUCCEEDS(name) \
  int name(void) { return 0; }

SUCCEEDS(cuInit)
SUCCEEDS(cuGetErrorString)
SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuDevicePrimaryCtxRetain)
SUCCEEDS(cuCtxPushCurrent_v2)
SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuEventCreate)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(ncclGetErrorString)
SUCCEEDS(ncclGetUniqueId)
SUCCEEDS(ncclCommGetAsyncError)
SUCCEEDS(ncclCommAbort)
SUCCEEDS(ncclAllReduce)
SUCCEEDS(ncclReduceScatter)
SUCCEEDS(ncclAllGather)
SUCCEEDS(ncclBroadcast)
SUCCEEDS(ncclSend)
SUCCEEDS(ncclRecv)

int ncclCommInitRank(void** comm) { return *comm = comm, 0; }  // Any handle but null.
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuPointerGetAttribute(void) { return 1; }  // All memory is the host's.
int cuMemAlloc_v2(void** memory, size_t bytes) { return !(*memory = calloc(bytes, 1)); }
int cuMemFree_v2(void* memory) { return free(memory), 0; }
int cuMemcpyAsync(void* to, const void* from, size_t bytes) { return memmove(to, from, bytes), 0; }
