// The part of cuBLASLt that the back end calls, as plain loops that check what the library would.

#include <array>
#include <cmath>
#include <complex>
#include <cstring>
#include <type_traits>
#include <vector>

#include "brazen/dtype.h"
#include "capture.h"
#include "cuda/api/cublasLt.h"
#include "host_pointer.h"

struct cublasLtContext {};

namespace {

struct Layout {
  cudaDataType_t type;
  int64_t rows, columns, leading;
  int32_t count = 1;
  int64_t batch_stride = 0;
};

struct Operation {
  cublasOperation_t transposes[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void* bias = nullptr;
  int8_t accumulates_fast = 0;
};

struct E4m3 {
  explicit operator float() const {
    const int exponent = byte >> 3 & 15, fraction = byte & 7;
    if (exponent == 15 && fraction == 7) return NAN;
    const auto size = static_cast<float>(exponent == 0 ? 2 * fraction : 8 + fraction);
    return std::ldexp(byte >= 128 ? -size : size, exponent - 10);
  }

  uint8_t byte;
};

template <class T, class Handle>
T& behind(Handle handle) {
  return *reinterpret_cast<T*>(handle);
}

template <class T>
cublasStatus_t assign(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

/// Calls `visitor(sum, element)` for each element of one matrix, where `sum` is its place in a
/// dense column-major copy, or in a row-major one if `transposed`.
template <class T, class Sum, class Visitor>
bool visit_as(const Layout& layout, const void* data, int64_t index, bool transposed,
              std::vector<Sum>& sums, Visitor visitor) {
  auto* matrix = static_cast<T*>(brazen_simulator_host_pointer(
      reinterpret_cast<uint64_t>(data) + index * layout.batch_stride * sizeof(T),
      ((layout.columns - 1) * layout.leading + layout.rows) * sizeof(T)));
  sums.resize(layout.rows * layout.columns);
  for (int64_t j = 0; j < layout.columns && matrix != nullptr; ++j) {
    for (int64_t i = 0; i < layout.rows; ++i) {
      visitor(sums[transposed ? i * layout.columns + j : j * layout.rows + i],
              matrix[j * layout.leading + i]);
    }
  }
  return matrix != nullptr;
}

template <class Sum, class Visitor>
bool visit_matrix(const Layout& layout, const void* data, int64_t index, bool transposed,
                  std::vector<Sum>& sums, Visitor visitor) {
  if constexpr (std::is_same_v<Sum, float>) {
    if (layout.type == CUDA_R_8F_E4M3) {
      return visit_as<const E4m3>(layout, data, index, transposed, sums, visitor);
    }
    if (layout.type == CUDA_R_16F) {
      return visit_as<brazen::float16_t>(layout, data, index, transposed, sums, visitor);
    }
    if (layout.type == CUDA_R_16BF) {
      return visit_as<brazen::bfloat16_t>(layout, data, index, transposed, sums, visitor);
    }
  }
  return visit_as<Sum>(layout, data, index, transposed, sums, visitor);
}

/// Several running sums, as a GPU has, so that long sums are as accurate as they are there.
template <class Sum>
Sum dot(const Sum* a, const Sum* b, int64_t length) {
  constexpr int kLanes = 16;
  Sum lanes[kLanes] = {}, total = 0;
  int64_t k = 0;
  for (; k + kLanes <= length; k += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += a[k + lane] * b[k + lane];
  }
  for (; k < length; ++k) total += a[k] * b[k];
  for (const Sum& lane : lanes) total += lane;
  return total;
}

/// The matrices are A, B, C and D.
template <class Sum>
bool multiply(const Operation& operation, const void* alpha, const void* beta,
              const Layout* layouts, const void* const* data) {
  const Layout& out = layouts[3];
  const auto read = [](Sum& sum, const auto& element) { sum = static_cast<Sum>(element); };
  const auto write = [](const Sum& sum, auto& element) {
    using T = std::remove_reference_t<decltype(element)>;
    if constexpr (!std::is_const_v<T>) element = static_cast<T>(sum);
  };
  const Sum scale = *static_cast<const Sum*>(alpha), weight = *static_cast<const Sum*>(beta);
  std::vector<Sum> a, b, sums(out.rows * out.columns), bias(out.rows);
  if (operation.epilogue == CUBLASLT_EPILOGUE_BIAS &&
      !visit_matrix({out.type, out.rows, 1, out.rows}, operation.bias, 0, false, bias, read)) {
    return false;
  }
  for (int64_t index = 0; index < out.count; ++index) {
    if (!visit_matrix(layouts[0], data[0], index, operation.transposes[0] == CUBLAS_OP_N, a,
                      read) ||
        !visit_matrix(layouts[1], data[1], index, operation.transposes[1] != CUBLAS_OP_N, b,
                      read) ||
        (weight != Sum(0) && !visit_matrix(layouts[2], data[2], index, false, sums, read))) {
      return false;
    }
    const int64_t depth = std::ssize(a) / out.rows;
    for (int64_t j = 0; j < out.columns; ++j) {
      for (int64_t i = 0; i < out.rows; ++i) {
        Sum& sum = sums[j * out.rows + i];
        sum = scale * dot(&a[i * depth], &b[j * depth], depth) + bias[i] +
              (weight != Sum(0) ? weight * sum : Sum(0));
      }
    }
    if (!visit_matrix(out, data[3], index, false, sums, write)) return false;
  }
  return true;
}

/// FP8 takes only A transposed, and pointers and lines that are multiples of 16 bytes.
bool suits_fp8(const Operation& operation, const Layout* layouts, const void* const* data) {
  const cudaDataType_t out = layouts[3].type;
  bool suits = operation.transposes[0] == CUBLAS_OP_T && operation.transposes[1] == CUBLAS_OP_N &&
               (out == CUDA_R_16F || out == CUDA_R_16BF || out == CUDA_R_32F);
  for (int i = 0; i < 4; ++i) {
    const int64_t size = i < 2 ? 1 : out == CUDA_R_32F ? 4 : 2;
    suits = suits && reinterpret_cast<uint64_t>(data[i]) % 16 == 0 &&
            layouts[i].rows * size % 16 == 0 && layouts[i].leading * size % 16 == 0;
  }
  return suits;
}

bool fit_together(const Operation& operation, const Layout* layouts, const void* const* data) {
  const Layout &a = layouts[0], &b = layouts[1], &c = layouts[2], &d = layouts[3];
  const auto sides = [&](const Layout& layout, int which) {
    return operation.transposes[which] == CUBLAS_OP_N ? std::pair(layout.rows, layout.columns)
                                                      : std::pair(layout.columns, layout.rows);
  };
  const int64_t depth = sides(a, 0).second;
  const bool is_half = a.type == CUDA_R_16F || a.type == CUDA_R_16BF;
  const bool has_types = a.type == CUDA_R_8F_E4M3
                             ? suits_fp8(operation, layouts, data)
                             : operation.accumulates_fast == 0 &&
                                   (d.type == a.type || (is_half && d.type == CUDA_R_32F));
  return sides(a, 0).first == d.rows && sides(b, 1) == std::pair(depth, d.columns) &&
         c.rows == d.rows && c.columns == d.columns && a.type == b.type && c.type == d.type &&
         has_types && a.count == d.count && b.count == d.count && c.count == d.count;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

const char* cublasLtGetStatusString(cublasStatus_t) { return "the simulated library refused"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  static cublasLtContext context;
  *handle = &context;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  const Layout made{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading};
  if (rows == 0 || columns == 0 || leading < made.rows) return CUBLAS_STATUS_INVALID_VALUE;
  *layout = reinterpret_cast<cublasLtMatrixLayout_t>(new Layout(made));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t what,
                                                const void* value, size_t bytes) {
  auto& fields = behind<Layout>(layout);
  if (what == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(fields.count, value, bytes);
  if (what != CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) return CUBLAS_STATUS_INVALID_VALUE;
  return assign(fields.batch_stride, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete &behind<Layout>(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t,
                                        cudaDataType_t) {
  *operation = reinterpret_cast<cublasLtMatmulDesc_t>(new Operation);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t what,
                                              const void* value, size_t bytes) {
  auto& fields = behind<Operation>(operation);
  if (what == CUBLASLT_MATMUL_DESC_TRANSA) return assign(fields.transposes[0], value, bytes);
  if (what == CUBLASLT_MATMUL_DESC_TRANSB) return assign(fields.transposes[1], value, bytes);
  if (what == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(fields.epilogue, value, bytes);
  if (what == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return assign(fields.bias, value, bytes);
  if (what == CUBLASLT_MATMUL_DESC_FAST_ACCUM) return assign(fields.accumulates_fast, value, bytes);
  return CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  delete &behind<Operation>(operation);
  return CUBLAS_STATUS_SUCCESS;
}

// There is one algorithm, so preferences do not matter.
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t*) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                    cublasLtMatmulPreferenceAttributes_t,
                                                    const void*, size_t) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  results[0] = {};
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t description, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*,
                              size_t, cudaStream_t stream) {
  const auto& operation = behind<Operation>(description);
  const Layout layouts[] = {behind<Layout>(a_layout), behind<Layout>(b_layout),
                            behind<Layout>(c_layout), behind<Layout>(d_layout)};
  const void* const data[] = {a, b, c, d};
  if (!fit_together(operation, layouts, data)) return CUBLAS_STATUS_INVALID_VALUE;
  const auto run = layouts[3].type == CUDA_R_64F   ? multiply<double>
                   : layouts[3].type == CUDA_C_32F ? multiply<std::complex<float>>
                                                   : multiply<float>;
  std::array<double, 2> scalars = {};
  const size_t bytes = layouts[3].type == CUDA_R_64F || layouts[3].type == CUDA_C_32F ? 8 : 4;
  std::memcpy(scalars.data(), alpha, bytes);
  std::memcpy(&scalars[1], beta, bytes);
  const auto work = [=] { return run(operation, scalars.data(), &scalars[1], layouts, data); };
  return brazen_simulator_capture(stream, work) || work() ? CUBLAS_STATUS_SUCCESS
                                                          : CUBLAS_STATUS_EXECUTION_FAILED;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
