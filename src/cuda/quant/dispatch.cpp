// The table of kernels for op::kQuantizedMatmul and op::kGatherQMM, and the choice of one.

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdlib>

#include "core/error.h"
#include "core/ops/quantized.h"
#include "core/runtime/timeline.h"
#include "cuda/launch/launch.h"
#include "cuda/quant/cost.h"
#include "cuda/quant/gemm.h"
#include "cuda/quant/gemv.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

struct ProductKernel {
  std::string_view name;
  /// Whether it can compute the product on this device.
  bool (*supports)(const QuantizedProduct&);
  /// Only asked of a product that it supports. See cost.h.
  double (*cost)(const QuantizedProduct&);
  void (*launch)(const QuantizedProduct&);
};

template <Mma kMma>
constexpr ProductKernel gemm_row(std::string_view name) {
  return {name, [](const QuantizedProduct& p) { return supports_gemm(p, kMma); },
          [](const QuantizedProduct& p) { return gemm_cost(p, kMma); },
          [](const QuantizedProduct& p) { launch_gemm(p, best_gemm_config(p, kMma)); }};
}

/// Of two with the same cost, the first is taken.
constexpr ProductKernel kKernels[] = {
    {"gemv_sm90", supports_gemv_sm90, gemv_sm90_cost, launch_gemv_sm90},
    {"gemv", supports_gemv, gemv_cost, launch_gemv},
    {"gemv_transposed", supports_gemv_transposed, gemv_cost, launch_gemv_transposed},
    {"dequantize_cublas", supports_dequantize_cublas, dequantize_cublas_cost,
     launch_dequantize_cublas},
    gemm_row<Mma::sm90>("sm90_gemm"),
    gemm_row<Mma::sm80>("sm80_gemm"),
    gemm_row<Mma::simt>("simt_gemm"),
};

constexpr const char* kVariable = "BRAZEN_QMM_TIER";

[[noreturn]] void throw_bad_override(std::string_view text) {
  std::string names;
  for (const ProductKernel& kernel : kKernels) names += cat(kernel.name, ", ");
  fail("cuda", kVariable, " must be ", names, "or auto, then perhaps :tokens (", kMinTileTokens,
       ", ", 2 * kMinTileTokens, ", ... ", kMaxTileTokens, ") and :splits (up to ", kMaxSplits,
       "), not '", text, "'.");
}

/// Reads "kernel[,kernel...][:tokens[:splits]]" into `p.forced`, and gives the first of those
/// kernels that supports the product, if any.
const ProductKernel* parse_override(std::string_view text, QuantizedProduct& p) {
  const std::string_view names = text.substr(0, text.find(':'));
  auto& [tokens, splits] = p.forced;
  const char *at = text.data() + names.size(), *end = text.data() + text.size();
  for (int* number : {&tokens, &splits}) {
    if (end - at > 1 && *at == ':') at = std::from_chars(at + 1, end, *number).ptr;
  }
  const bool is_tile = std::has_single_bit(static_cast<unsigned>(tokens)) &&
                       tokens >= kMinTileTokens && tokens <= kMaxTileTokens;
  if (at != end || (tokens != 0 && !is_tile) || splits < 0 || splits > kMaxSplits)
    throw_bad_override(text);
  if (names == "auto") return nullptr;
  const ProductKernel* first = nullptr;
  for (size_t start = 0; start <= names.size();) {
    const std::string_view name = names.substr(start, names.find(',', start) - start);
    start += name.size() + 1;
    const ProductKernel* kernel = std::ranges::find(kKernels, name, &ProductKernel::name);
    if (kernel == std::end(kKernels)) throw_bad_override(text);
    if (first == nullptr && kernel->supports(p)) first = kernel;
  }
  return first;
}

const ProductKernel* forced_kernel(QuantizedProduct& p) {
  // Only a process that has the variable at its first product goes on looking at it.
  static const bool is_watched = std::getenv(kVariable) != nullptr;
  const char* text = is_watched ? std::getenv(kVariable) : nullptr;
  if (text == nullptr || *text == 0) return nullptr;
  never_replay();  // The variable may change.
  return parse_override(text, p);
}

const ProductKernel& cheapest_kernel(const QuantizedProduct& p) {
  const ProductKernel* best = nullptr;
  double lowest = 0;
  for (const ProductKernel& kernel : kKernels) {
    if (!kernel.supports(p)) continue;
    if (const double cost = kernel.cost(p); best == nullptr || cost < lowest) {
      best = &kernel;
      lowest = cost;
    }
  }
  if (best == nullptr) {
    fail("quantized_matmul", "A product of shape ", Shape{p.args.count, p.args.m, p.args.n},
         " that sums ", p.args.k, " terms is too large for the GPU.");
  }
  return *best;
}

const ProductKernel& kernel_for(QuantizedProduct& p) {
  const ProductKernel* forced = forced_kernel(p);
  return forced != nullptr ? *forced : cheapest_kernel(p);
}

template <bool kGathered>
void dispatch(Task& task) {
  const Gathering gathering = kGathered ? Gathering{task.input(1), task.input(2)} : Gathering{};
  QuantizedProduct product(task.input(0), Weights(task, kGathered ? 3 : 1),
                           task.params<op::QuantizedMatmulParams>().transpose != 0,
                           kGathered ? &gathering : nullptr);
  product.write_to(task.allocate());
  multiply(product);
}

const RegisterKernel kMatmul(op::kQuantizedMatmul, DeviceType::gpu, dispatch<false>);
const RegisterKernel kGather(op::kGatherQMM, DeviceType::gpu, dispatch<true>);

}  // namespace

std::string_view kernel_name(QuantizedProduct& product) { return kernel_for(product).name; }

void multiply(QuantizedProduct& product) {
  if (product.args.k == 0) return fill_with_zeros(product.out);
  const ProductKernel& kernel = kernel_for(product);
  const timeline::Span span(kernel.name);
  kernel.launch(product);
}

}  // namespace brazen::cuda
