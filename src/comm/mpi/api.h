#pragma once

// The part of Open MPI's binary interface that the back end uses. Its handles are pointers, and the
// predefined ones point at the library's own symbols.

#include <cstdlib>

#include "comm/library.h"

namespace brazen::comm::mpi {

using Handle = void*;
using UserFunction = void (*)(void* in, void* in_out, int* count, Handle* type);
inline constexpr int kThreadMultiple = 3, kMaxErrorString = 256;
inline void* const kInPlace = reinterpret_cast<void*>(1);  // NOLINT(performance-no-int-to-ptr)

inline std::vector<std::string> library_names() {
  const char* name = std::getenv("MLX_MPI_LIBNAME");
  if (name && *name) return {name};
  return {"libmpi.so.40", "libmpi.so"};
}

struct Api {
  // Its plug-ins look for their symbols in the global scope.
  Library library{"Open MPI", library_names(),
                  "Debian's package is openmpi-bin, and MLX_MPI_LIBNAME names another copy.", true};

  Handle world = library["ompi_mpi_comm_world"];
  Handle errors_return = library["ompi_mpi_errors_return"];
  Handle sum = library["ompi_mpi_op_sum"];
  Handle byte = library["ompi_mpi_byte"];
  Handle uint8 = library["ompi_mpi_uint8_t"], uint16 = library["ompi_mpi_uint16_t"];
  Handle uint32 = library["ompi_mpi_uint32_t"], uint64 = library["ompi_mpi_uint64_t"];
  Handle float32 = library["ompi_mpi_float"], float64 = library["ompi_mpi_double"];

  int (*init)(int*, char***, int required, int* provided) = library["MPI_Init_thread"];
  int (*initialized)(int*) = library["MPI_Initialized"];
  int (*finalize)() = library["MPI_Finalize"];
  int (*finalized)(int*) = library["MPI_Finalized"];
  int (*error_string)(int, char*, int*) = library["MPI_Error_string"];
  int (*op_create)(UserFunction, int commutes, Handle*) = library["MPI_Op_create"];

  int (*comm_rank)(Handle, int*) = library["MPI_Comm_rank"];
  int (*comm_size)(Handle, int*) = library["MPI_Comm_size"];
  int (*comm_dup)(Handle, Handle*) = library["MPI_Comm_dup"];
  int (*comm_split)(Handle, int color, int key, Handle*) = library["MPI_Comm_split"];
  int (*comm_free)(Handle*) = library["MPI_Comm_free"];
  int (*set_errhandler)(Handle, Handle) = library["MPI_Comm_set_errhandler"];

  using Reduction = int (*)(const void*, void*, int, Handle type, Handle op, Handle comm);
  Reduction allreduce = library["MPI_Allreduce"];
  Reduction reduce_scatter = library["MPI_Reduce_scatter_block"];
  int (*reduce)(const void*, void*, int, Handle, Handle, int root, Handle) = library["MPI_Reduce"];
  int (*allgather)(const void*, int, Handle, void*, int, Handle, Handle) = library["MPI_Allgather"];
  int (*bcast)(void*, int, Handle, int root, Handle) = library["MPI_Bcast"];
  int (*send)(const void*, int, Handle, int to, int tag, Handle) = library["MPI_Send"];
  int (*recv)(void*, int, Handle, int from, int tag, Handle, void* status) = library["MPI_Recv"];

  using Start = int (*)(const void*, int, Handle, int peer, int tag, Handle, Handle* request);
  Start isend = library["MPI_Isend"], issend = library["MPI_Issend"], irecv = library["MPI_Irecv"];
  int (*iallgather)(const void*, int, Handle, void*, int, Handle, Handle,
                    Handle* request) = library["MPI_Iallgather"];
  int (*test)(Handle* request, int* done, void* status) = library["MPI_Test"];
};

}  // namespace brazen::comm::mpi
