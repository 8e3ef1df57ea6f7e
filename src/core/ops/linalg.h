#pragma once

// Factorisations of each m by n matrix in the last two axes, with k = min(m, n). The dtype is
// float32 or float64, or complex64 where that is said.

#include "core/graph/op.h"

namespace brazen::op {

/// The part of a square matrix that an op reads.
enum class MatrixPart : int64_t { whole, lower, upper };

/// Inputs: square a, and b with the same leading axes. Gives x with a x = b, or fails if a is
/// singular. Its parameter is a MatrixPart.
inline constinit Op kSolve{"Solve"};

/// The lower factor, from the lower triangle. Fails unless that is positive definite or not finite.
inline constinit Op kCholesky{"Cholesky"};

/// Gives the packed factors, the k uint32 pivots counted from 0, and for each of the m rows of the
/// input the uint32 row of L that it became.
inline constinit Op kLu{"Lu"};

/// Gives Q (m, k) and R (k, n).
inline constinit Op kQr{"Qr"};

/// Which vectors follow the values of a spectral op, as its parameter. These ops take complex64
/// too, and fail on input that is not finite.
enum class Vectors : int64_t { none, thin, full };

/// Gives k descending real values, and then U and Vt: (m, k) and (k, n), or square if full.
inline constinit Op kSvd{"Svd"};

/// From the lower triangle, gives ascending real values, and then vectors in columns.
inline constinit Op kEigh{"Eigh"};

/// Gives complex64 values, and then complex64 vectors in columns.
inline constinit Op kEig{"Eig"};

/// Inputs: a matrix and its pseudo-inverse, which is the output. It exists for its derivative,
/// which unlike that of the SVD holds where singular values repeat.
inline constinit Op kPseudoInverse{"PseudoInverse"};

}  // namespace brazen::op
