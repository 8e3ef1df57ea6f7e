// Fourier transforms by cuFFT, which is always given dense rows.

#include "core/ops/fft.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "core/runtime/backend.h"
#include "cuda/api/cufft.h"
#include "cuda/device/device.h"
#include "cuda/device/library.h"
#include "cuda/kernels/dense/transform_args.h"
#include "cuda/launch/launch.h"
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
  Rows rows_ = {CUFFT_C2C, 0, 0};
};

/// Transforms the rows of a row-major tensor, which is overwritten only if the result is real.
void run_in_library(const Tensor& from, const Tensor& to, int64_t n, bool is_inverse) {
  struct State {
    std::mutex lock;
    std::list<Plan> plans;  ///< The most recently used is first.
  };
  const Rows rows{from.dtype == float32 ? CUFFT_R2C
                  : to.dtype == float32 ? CUFFT_C2R
                                        : CUFFT_C2C,
                  n, from.size() / from.dim(-1)};
  queue();
  auto& state = device().library_handles<State>();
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

/// A scaled copy of half spectra that the library can take, with `length` terms in each row.
Tensor hermitian(const Tensor& terms, const op::FftParams& params, int64_t length) {
  Tensor copied = empty({terms.size() / terms.dim(-1), length}, complex64);
  launch(kernel("dense/fft.cuh", "make_hermitian"),
         {ceil_div(copied.size(), kTransformThreads), kTransformThreads},
         HermitianArgs{terms.data, copied.data, copied.size(), params.n, divider_by(length),
                       static_cast<float>(params.scale)});
  return copied;
}

void scale_in_place(const Tensor& values, float scale) {
  const int64_t floats = values.nbytes() / 4;
  launch(kernel("dense/fft.cuh", "scale_floats"),
         {ceil_div(floats, int64_t{4} * kTransformThreads), kTransformThreads},
         ScaleArgs{values.as<float>(), floats, scale});
}

/// Goes through complex rows of the whole length.
void transform_as_complex(const Tensor& rows, const Tensor& result, const op::FftParams& params) {
  const Tensor whole =
      params.kind == real_inverse ? hermitian(rows, params, params.n) : converted(rows, complex64);
  if (params.n > 1) run_in_library(whole, whole, params.n, params.is_inverse());
  const Shape shape{whole.size() / params.n, result.dim(-1)};
  convert(whole.view(shape, {params.n, 1}), result.view(shape, {shape[1], 1}));
}

void fft_kernel(Task& task) {
  const auto params = task.params<op::FftParams>();
  const Tensor& out = task.output();
  const int axis = out.ndim() + static_cast<int>(params.axis);
  // The library wants even real rows aligned as complex numbers.
  const Tensor rows = row_major(task.input(0).with_axis_last(axis), 8);
  const Tensor result = empty(join(dims(rows.shape, 0, -1), {params.output_length()}), out.dtype);
  // The library transforms real rows of odd length two at a time, as one complex row, so that a NaN
  // or the rounding error of a large row would spread to its neighbour.
  if (params.n == 1 || (params.n % 2 == 1 && rows.dtype != out.dtype)) {
    transform_as_complex(rows, result, params);
  } else {
    run_in_library(params.kind == real_inverse ? hermitian(rows, params, rows.dim(-1)) : rows,
                   result, params.n, params.is_inverse());
  }
  if (params.scale != 1 && params.kind != real_inverse) {
    scale_in_place(result, static_cast<float>(params.scale));
  }
  // The axis stays last in memory, which saves a transposition.
  Strides strides = dims(result.strides, 0, -1);
  strides.insert(strides.begin() + axis, 1);
  task.alias(result.view(out.shape, strides));
}

const RegisterKernel kFft(op::kFft, DeviceType::gpu, fft_kernel);

}  // namespace
}  // namespace brazen::cuda
