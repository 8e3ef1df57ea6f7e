// The peer of bench/collectives.py: prints the median seconds of a plain MPI_Allreduce of argv[1]
// bytes of floats, timed as examples/distributed/allreduce_bench.cpp times all_sum.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { kRounds = 5 };

static double time_calls(const float* in, float* out, int count, int calls) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (int i = 0; i < calls; ++i) MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  double each = (MPI_Wtime() - start) / calls;
  MPI_Allreduce(MPI_IN_PLACE, &each, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return each;
}

static int compare(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const int count = atoi(argv[1]) / sizeof(float);
  float *in = malloc(count * sizeof(float)), *out = malloc(count * sizeof(float));
  for (int i = 0; i < count; ++i) in[i] = 1;

  time_calls(in, out, count, 1);
  const int calls = 1 + 0.2 / kRounds / time_calls(in, out, count, 2);
  double rounds[kRounds];
  for (int i = 0; i < kRounds; ++i) rounds[i] = time_calls(in, out, count, calls);
  qsort(rounds, kRounds, sizeof(double), compare);

  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) printf("%g\n", rounds[kRounds / 2]);
  return MPI_Finalize();
}
