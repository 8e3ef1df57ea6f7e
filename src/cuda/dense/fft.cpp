// Fourier transforms by cuFFT, which is always given dense rows.

#include "core/ops/fft.h"

#include <cufft.h>

#include <algorithm>
#include <list>
#include <mutex>

#include "core/backend.h"
#include "cuda/allocator.h"
#include "cuda/kernels/dense/transform_args.h"
#include "cuda/launch.h"
#include "cuda/library.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

using enum op::FftKind;

/// Each plan keeps tables in device memory that our allocator does not see.
constexpr size_t kMaxPlans = 32;

const Library& library() {
  static const Library& opened = *new Library(cat("libcufft.so.", CUFFT_VER_MAJOR));
  return opened;
}

void check(cufftResult result, const char* call) {
  if (result == CUFFT_SUCCESS) return;
  fail<std::runtime_error>("fft", call,
                           result == CUFFT_ALLOC_FAILED
                               ? " ran out of GPU memory."
                               : cat(" failed with cuFFT's error ", static_cast<int>(result), "."));
}

#define BRAZEN_FFT(function, ...) check(BRAZEN_SYMBOL(library(), function)(__VA_ARGS__), #function)

struct Rows {
  bool operator==(const Rows&) const = default;

  cufftType type;
  int64_t n, count;
};

class Plan {
 public:
  Plan() { BRAZEN_FFT(cufftCreate, &handle_); }
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan() { destroy_(handle_); }

  void make(const Rows& rows) {
    long long n = rows.n;
    BRAZEN_FFT(cufftSetAutoAllocation, handle_, 0);
    BRAZEN_FFT(cufftMakePlanMany64, handle_, 1, &n, nullptr, 1, 0, nullptr, 1, 0, rows.type,
               rows.count, &work_bytes_);
    BRAZEN_FFT(cufftSetStream, handle_, queue());
    rows_ = rows;
  }
  const Rows& rows() const { return rows_; }

  void run(const Tensor& from, const Tensor& to, bool is_inverse) const {
    const Buffer work = work_bytes_ > 0 ? allocate(static_cast<int64_t>(work_bytes_)) : Buffer();
    if (work) BRAZEN_FFT(cufftSetWorkArea, handle_, work.data());
    if (rows_.type == CUFFT_R2C) {
      BRAZEN_FFT(cufftExecR2C, handle_, from.as<cufftReal>(), to.as<cufftComplex>());
    } else if (rows_.type == CUFFT_C2R) {
      BRAZEN_FFT(cufftExecC2R, handle_, from.as<cufftComplex>(), to.as<cufftReal>());
    } else {
      BRAZEN_FFT(cufftExecC2C, handle_, from.as<cufftComplex>(), to.as<cufftComplex>(),
                 is_inverse ? CUFFT_INVERSE : CUFFT_FORWARD);
    }
  }

 private:
  cufftResult (*destroy_)(cufftHandle) = BRAZEN_SYMBOL(library(), cufftDestroy);
  cufftHandle handle_ = 0;
  size_t work_bytes_ = 0;
  Rows rows_ = {};
};

/// Transforms the rows of a row-major tensor, which is overwritten only if the result is real.
void run_in_library(const Tensor& from, const Tensor& to, int64_t n, bool is_inverse) {
  struct State {
    std::mutex lock;
    std::list<Plan> plans;  ///< The most recently used is first.
  };
  static State& state = *new State;  // Never destroyed: the driver may be gone by then.
  const Rows rows{from.dtype == float32 ? CUFFT_R2C
                  : to.dtype == float32 ? CUFFT_C2R
                                        : CUFFT_C2C,
                  n, from.size() / from.dim(-1)};
  queue();
  const std::lock_guard guard(state.lock);
  std::list<Plan>& plans = state.plans;
  if (const auto found = std::ranges::find(plans, rows, &Plan::rows); found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
  } else {
    if (plans.size() == kMaxPlans) {
      finish_queue();  // Kernels may still be reading its tables.
      plans.pop_back();
    }
    std::list<Plan> made(1);
    made.front().make(rows);
    plans.splice(plans.begin(), made);
  }
  plans.front().run(from, to, is_inverse);
}

/// A scaled copy of half spectra that the library can take, and may overwrite.
Tensor hermitian(const Tensor& terms, int64_t n, float scale) {
  Tensor copied = empty(terms.shape, complex64);
  launch(kernel("dense/fft.cuh", "make_hermitian"),
         {ceil_div(terms.size(), kTransformThreads), kTransformThreads},
         HermitianArgs{terms.data, copied.data, terms.size(), n, divider_by(terms.dim(-1)), scale});
  return copied;
}

void scale_in_place(const Tensor& values, float scale) {
  const int64_t floats = values.nbytes() / 4;
  launch(kernel("dense/fft.cuh", "scale_floats"),
         {ceil_div(floats, int64_t{4} * kTransformThreads), kTransformThreads},
         ScaleArgs{values.as<float>(), floats, scale});
}

void fft_kernel(Task& task) {
  const auto params = task.params<op::FftParams>();
  const Tensor& out = task.output();
  const int axis = params.checked_axis(task.input(0), out);
  auto scale = static_cast<float>(params.scale);
  // The library wants even real rows aligned as complex numbers.
  Tensor rows = row_major(task.input(0).with_axis_last(axis), 8);
  if (params.kind == real_inverse) rows = hermitian(rows, params.n, std::exchange(scale, 1));
  const Tensor result = empty(join(dims(rows.shape, 0, -1), {params.output_length()}), out.dtype);
  if (params.n == 1) {
    convert(rows, result);
  } else {
    run_in_library(rows, result, params.n, params.is_inverse());
  }
  if (scale != 1) scale_in_place(result, scale);
  // The axis stays last in memory, which saves a transposition.
  Strides strides = dims(result.strides, 0, -1);
  strides.insert(strides.begin() + axis, 1);
  task.alias(result.view(out.shape, strides));
}

const RegisterKernel kFft(op::kFft, DeviceType::gpu, fft_kernel);

}  // namespace
}  // namespace brazen::cuda
