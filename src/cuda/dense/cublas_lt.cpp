#include "cuda/dense/cublas_lt.h"

#include <array>
#include <bit>
#include <map>
#include <memory>
#include <mutex>

#include "core/error.h"
#include "cuda/api/cublasLt.h"
#include "cuda/device/device.h"
#include "cuda/device/library.h"
#include "cuda/launch/launch.h"

namespace brazen::cuda {
namespace {

/// What NVIDIA advises for Hopper. A call allocates only what its algorithm asks for.
constexpr uint64_t kMaxWorkspaceBytes = uint64_t{32} << 20;
/// Lengths that grow with a sequence would otherwise add plans without end.
constexpr size_t kMaxPlans = 4096;

const Library& library() {
  static const Library& opened = *new Library(cat("libcublasLt.so.", CUBLAS_VER_MAJOR));
  return opened;
}

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail<std::runtime_error>(
      "matmul", call, " failed: ", BRAZEN_SYMBOL(library(), cublasLtGetStatusString)(status), ".");
}

#define BRAZEN_BLAS(function, ...) check(BRAZEN_SYMBOL(library(), function)(__VA_ARGS__), #function)

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType_t type_of(Dtype dtype) {
  if (is_half(dtype)) return dtype == float16 ? CUDA_R_16F : CUDA_R_16BF;
  if (dtype == complex64) return CUDA_C_32F;
  if (dtype == uint8) return CUDA_R_8F_E4M3;
  return dtype == float64 ? CUDA_R_64F : CUDA_R_32F;
}

bool has_bias(const BlasProduct& product) {
  return product.addend.data != nullptr && product.addend.leading == 0;
}

/// The matrix that the library scales by beta, which is zero unless it is the addend.
const BlasMatrices& scaled_by_beta(const BlasProduct& product) {
  return product.addend.leading != 0 ? product.addend : product.out;
}

/// Of every matrix's start, in bytes. No kernel asks for more than 16.
uint32_t alignment_of(const BlasMatrices& matrices, Dtype dtype) {
  const auto bytes = static_cast<uint64_t>(matrices.batch_stride * size_of(dtype));
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(matrices.data) | bytes | 16U);
}

struct Unsupported : std::runtime_error {
  using runtime_error::runtime_error;
};

/// The library's matrices are column-major, so it is given the transposed product, b' a'.
class Plan {
 public:
  Plan(cublasLtHandle_t handle, const BlasProduct& product)
      : operation_(operation_for(product)),
        first_(layout(product.b, product.factors, product.k, product.n, product.count)),
        second_(layout(product.a, product.factors, product.m, product.k, product.count)),
        addend_(
            layout(scaled_by_beta(product), product.results, product.m, product.n, product.count)),
        out_(layout(product.out, product.results, product.m, product.n, product.count)) {
    int found = 0;
    const cublasStatus_t status = BRAZEN_SYMBOL(library(), cublasLtMatmulAlgoGetHeuristic)(
        handle, operation_.get(), first_.get(), second_.get(), addend_.get(), out_.get(),
        preference_for(product).get(), 1, &choice_, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "cublasLtMatmulAlgoGetHeuristic");
    is_supported_ = status == CUBLAS_STATUS_SUCCESS && found > 0;
  }

  bool is_supported() const { return is_supported_; }
  int64_t workspace_bytes() const { return static_cast<int64_t>(choice_.workspaceSize); }

  void run(cublasLtHandle_t handle, const BlasProduct& product, void* workspace,
           CUstream stream) const {
    if (has_bias(product)) set(operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.addend.data);
    const double beta = product.addend.leading != 0 ? product.beta : 0;
    const std::array<double, 2> doubles = {product.alpha, beta};
    // Each is followed by an imaginary part.
    alignas(8) const std::array<float, 4> floats = {static_cast<float>(product.alpha), 0,
                                                    static_cast<float>(beta), 0};
    const auto scalar = [&](size_t i) {
      return product.results == float64 ? static_cast<const void*>(&doubles[i]) : &floats[2 * i];
    };
    const cublasStatus_t status = BRAZEN_SYMBOL(library(), cublasLtMatmul)(
        handle, operation_.get(), scalar(0), product.b.data, first_.get(), product.a.data,
        second_.get(), scalar(1), scaled_by_beta(product).data, addend_.get(), product.out.data,
        out_.get(), &choice_.algo, workspace, choice_.workspaceSize, stream);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) throw Unsupported("cuBLASLt refused a product.");
    check(status, "cublasLtMatmul");
  }

 private:
  using Operation = Owned<cublasLtMatmulDesc_t>;
  using Layout = Owned<cublasLtMatrixLayout_t>;
  using Preference = Owned<cublasLtMatmulPreference_t>;

  template <class T>
  static void set(const Operation& of, cublasLtMatmulDescAttributes_t what, T value) {
    BRAZEN_BLAS(cublasLtMatmulDescSetAttribute, of.get(), what, static_cast<const void*>(&value),
                sizeof(T));
  }
  template <class T>
  static void set(const Layout& of, cublasLtMatrixLayoutAttribute_t what, T value) {
    BRAZEN_BLAS(cublasLtMatrixLayoutSetAttribute, of.get(), what, &value, sizeof(T));
  }
  template <class T>
  static void set(const Preference& of, cublasLtMatmulPreferenceAttributes_t what, T value) {
    BRAZEN_BLAS(cublasLtMatmulPreferenceSetAttribute, of.get(), what, &value, sizeof(T));
  }

  static Operation operation_for(const BlasProduct& product) {
    cublasLtMatmulDesc_t made = nullptr;
    BRAZEN_BLAS(cublasLtMatmulDescCreate, &made,
                product.results == float64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                type_of(is_half(product.results) ? float32 : product.results));
    Operation operation(made, BRAZEN_SYMBOL(library(), cublasLtMatmulDescDestroy));
    set(operation, CUBLASLT_MATMUL_DESC_TRANSA, product.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation, CUBLASLT_MATMUL_DESC_TRANSB, product.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    // What the shorter sums lose is far less than rounding the factors did.
    if (product.factors == uint8) set(operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    if (has_bias(product)) {
      set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.addend.data);
    }
    return operation;
  }

  static Layout layout(const BlasMatrices& matrices, Dtype dtype, int64_t rows, int64_t columns,
                       int64_t count) {
    cublasLtMatrixLayout_t made = nullptr;
    BRAZEN_BLAS(cublasLtMatrixLayoutCreate, &made, type_of(dtype),
                matrices.transposed ? rows : columns, matrices.transposed ? columns : rows,
                matrices.leading);
    Layout layout(made, BRAZEN_SYMBOL(library(), cublasLtMatrixLayoutDestroy));
    if (count > 1) {
      set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(count));
      set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.batch_stride);
    }
    return layout;
  }

  static Preference preference_for(const BlasProduct& product) {
    cublasLtMatmulPreference_t made = nullptr;
    BRAZEN_BLAS(cublasLtMatmulPreferenceCreate, &made);
    Preference wish(made, BRAZEN_SYMBOL(library(), cublasLtMatmulPreferenceDestroy));
    set(wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes);
    // The other schemes round the partial sums of a split depth to the output's dtype.
    set(wish, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    set(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product.b, product.factors));
    set(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.a, product.factors));
    set(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        alignment_of(scaled_by_beta(product), product.results));
    set(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        alignment_of(product.out, product.results));
    return wish;
  }

  Operation operation_;
  Layout first_, second_, addend_, out_;
  cublasLtMatmulHeuristicResult_t choice_ = {};
  bool is_supported_ = false;
};

/// All that a plan depends on.
using Key = std::array<int64_t, 18>;

Key key_of(const BlasProduct& product) {
  Key key = {product.m,
             product.n,
             product.k,
             product.count,
             static_cast<int64_t>(product.factors),
             static_cast<int64_t>(product.results)};
  size_t at = 6;
  for (const BlasMatrices* matrices : {&product.a, &product.b, &product.out, &product.addend}) {
    key[at++] = matrices->transposed ? -matrices->leading : matrices->leading;
    key[at++] = matrices->batch_stride;
    key[at++] = matrices->data != nullptr ? alignment_of(*matrices, uint8) : 0;
  }
  return key;
}

}  // namespace

bool run_in_library(const BlasProduct& product) {
  struct State {
    std::mutex lock;
    cublasLtHandle_t handle = nullptr;
    std::map<Key, std::shared_ptr<const Plan>> plans;
  };
  activate();
  auto& state = device().library_handles<State>();
  const std::lock_guard guard(state.lock);
  if (state.handle == nullptr) BRAZEN_BLAS(cublasLtCreate, &state.handle);
  if (state.plans.size() > kMaxPlans) state.plans.clear();
  std::shared_ptr<const Plan>& plan = state.plans[key_of(product)];
  if (!plan) plan = std::make_shared<Plan>(state.handle, product);
  if (!plan->is_supported()) return false;
  const Buffer workspace =
      plan->workspace_bytes() > 0 ? allocate(plan->workspace_bytes()) : Buffer();
  try {
    launch_library([plan, handle = state.handle, product,
                    scratch = workspace ? workspace.data() : nullptr](CUstream stream) {
      plan->run(handle, product, scratch, stream);
    });
  } catch (const Unsupported&) {
    return false;
  }
  return true;
}

}  // namespace brazen::cuda
