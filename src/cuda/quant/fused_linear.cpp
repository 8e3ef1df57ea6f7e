// op::kFusedLinear. It is one gemv, or one gemm on tensor cores. Otherwise each product runs by
// itself, and one more launch finishes it.

#include "core/runtime/timeline.h"
#include "core/scalar/function.h"
#include "cuda/elementwise.h"
#include "cuda/quant/cost.h"
#include "cuda/quant/fused_gemv.h"
#include "cuda/quant/gemm.h"
#include "cuda/quant/siblings.h"
#include "cuda/quant/stages.h"
#include "cuda/rowwise/norm.h"
#include "cuda/tensors.h"
#include "quant/inputs.h"

namespace brazen::cuda {
namespace {

using op::FusedLinear;

/// The elements of a pack that programs work on.
constexpr int64_t kPack = 8;

/// A FusedLinear::Norm with its values.
class BoundNorm {
 public:
  BoundNorm(const Task& task, const FusedLinear::Norm& norm)
      : params_(task.bound().params<op::NormParams>(norm.vertex)) {
    if (params_.has_weight != 0) weight_ = row_major(task.input(norm.rows.front()), kVectorBytes);
    if (params_.has_bias != 0) bias_ = row_major(task.input(norm.rows.back()), kVectorBytes);
    if (norm.output != FusedLinear::kNone) out_ = task.output(norm.output);
  }

  RowNorm args() const {
    return {weight_.data, bias_.data, out_.data, static_cast<float>(params_.eps),
            params_.centered != 0};
  }
  /// Runs it as a launch of its own.
  Tensor apply(const Tensor& x) const {
    Tensor out = out_.buffer ? out_ : empty(x.shape, x.dtype);
    normalize(x, weight_, bias_, params_, out);
    return out;
  }

 private:
  op::NormParams params_;
  Tensor weight_, bias_, out_;
};

Tensor add_in_place(Tensor sum, const Tensor& term) {
  const Program add{{{static_cast<int64_t>(scalar::Function::add), sum.dtype, 2, {0, 1}}}};
  const Tensor* const inputs[] = {&sum, &term};
  run_program(add, inputs, std::span(inputs, 1));
  return sum;
}

class Launcher {
 public:
  explicit Launcher(const Task& task)
      : task_(task), step_(task.plan<FusedLinear>()), stages_(task) {}

  void run();

 private:
  void make_products(const Tensor& x);
  std::optional<FusedGemv> plan_gemv() const {
    return FusedGemv::plan(products_, step_.is_paired(), experts());
  }
  void launch_gemv(FusedGemv& gemv, const NormPrologueArgs* norm);
  /// Gives false unless a gemm on tensor cores is the best kernel, and can take all the products.
  bool try_gemm();
  void multiply_and_finish(size_t stage_number);
  /// Gives the Finish of each.
  std::string bind_stages();

  int products_of_stage() const { return step_.is_paired() ? 2 : 1; }
  Shape shape_of(const QuantizedProduct& p) const { return join(rows_, {p.args.n}); }
  /// How many rows each sum has, or 0.
  int64_t experts() const {
    return step_.after_sum ? product(shape_of(products_[0])) / task_.output().size() : 0;
  }
  std::string bind_after_sum() { return stages_.bind(*step_.after_sum, task_.output().shape, 1); }

  const Task& task_;
  const FusedLinear& step_;
  Stages stages_;
  std::vector<QuantizedProduct> products_;
  Shape rows_;  ///< The products' axes but the last.
  GemmInputs gemm_inputs_;
};

void Launcher::run() {
  const Tensor& x = task_.input(step_.x);
  make_products(x);
  std::optional<FusedGemv> gemv = plan_gemv();
  if (step_.norm) {
    const BoundNorm norm(task_, *step_.norm);
    std::optional<BoundNorm> post_norm;
    Tensor residual;
    if (step_.post_norm) {
      post_norm.emplace(task_, *step_.post_norm);
      residual = row_major(task_.input(step_.residual), kVectorBytes);
    }
    if (gemv && gemv->suits_norm()) {
      const NormPrologueArgs args{norm.args(), post_norm ? post_norm->args() : RowNorm{},
                                  residual.data};
      return launch_gemv(*gemv, &args);
    }
    make_products(norm.apply(post_norm ? add_in_place(post_norm->apply(x), residual) : x));
    gemv = plan_gemv();
  }
  if (gemv) return launch_gemv(*gemv, nullptr);
  if (try_gemm()) return;
  for (size_t i = 0; i < step_.stages.size(); ++i) multiply_and_finish(i);
}

void Launcher::make_products(const Tensor& x) {
  const bool is_gathered = step_.rhs != FusedLinear::kNone;
  Gathering gathering;
  rows_ = dims(x.shape, 0, -1);
  if (is_gathered) {
    const Shape matrices = quant::batch_of(x);
    gathering = {step_.lhs != FusedLinear::kNone
                     ? task_.input(step_.lhs)
                     : Tensor{int64, matrices, row_major_strides(matrices)},
                 task_.input(step_.rhs), step_.is_in_range};
    rows_ = join(broadcast_shapes("gather_qmm", gathering.lhs.shape, gathering.rhs.shape), {1});
  }
  products_.clear();
  products_.reserve(step_.weights.size());
  const quant::Format& format = quant::formats()[task_.bound().params<int64_t>(step_.product)];
  for (const std::vector<int>& arrays : step_.weights) {
    // If the first has had to copy x, the others need not.
    QuantizedProduct& p = products_.emplace_back(products_.empty() ? x : products_[0].x,
                                                 Weights(task_, arrays, format), true,
                                                 is_gathered ? &gathering : nullptr);
    p.shared = &gemm_inputs_;
  }
}

std::string Launcher::bind_stages() {
  std::string programs;
  for (size_t i = 0; i < step_.stages.size(); ++i) {
    programs += cat(i > 0 ? "," : "",
                    stages_.bind(step_.stages[i], shape_of(products_[i]), products_of_stage()));
  }
  return programs;
}

void Launcher::launch_gemv(FusedGemv& gemv, const NormPrologueArgs* norm) {
  const timeline::Span span("fused gemv");
  const Dtype dtype = products_[0].x.dtype;
  const FusedLinear::Stage& first = step_.stages[0];
  const Dtype terms = first.program.code.empty() ? dtype : first.program.code.back().dtype;
  if (step_.after_sum) stages_.keep_terms(empty(shape_of(products_[0]), terms));
  const std::string programs = bind_stages();
  std::string epilogue = step_.after_sum
                             ? instance_of("SumExperts", dtype, programs, Stages::kSpareOutput,
                                           terms, step_.sum_dtype, bind_after_sum())
                             : instance_of("RunPrograms", dtype, programs);
  gemv.launch(norm, std::move(epilogue), stages_.args);
}

bool Launcher::try_gemm() {
  const bool is_paired = step_.is_paired();
  if (step_.after_sum || (products_.size() == 1 && step_.stages[0].program.code.empty()))
    return false;
  std::optional<QuantizedProduct> joined =
      as_one_product(products_, is_paired, is_paired ? kRowsApart : kTileColumns);
  const std::string_view name = joined && joined->args.n <= INT32_MAX ? kernel_name(*joined) : "";
  if (!joined || (name != "sm90_gemm" && name != "sm80_gemm")) return false;

  const timeline::Span span("fused gemm");
  const std::string programs = bind_stages();
  const auto has_packs = [](const QuantizedProduct& p) { return p.args.n % kPack == 0; };
  const bool is_packed = std::ranges::all_of(products_, has_packs) && stages_.moves_in_packs(kPack);
  const GemmFusion fusion{
      products_, is_paired,
      instance_of("RunOnTile", joined->x.dtype, is_packed ? kPack : 1, programs), stages_.args};
  launch_gemm(*joined, best_gemm_config(*joined, name == "sm90_gemm" ? Mma::sm90 : Mma::sm80),
              &fusion);
  return true;
}

void Launcher::multiply_and_finish(size_t stage_number) {
  const FusedLinear::Stage& stage = step_.stages[stage_number];
  const int count = products_of_stage();
  const std::span own = std::span(products_).subspan(stage_number, count);
  const Shape shape = shape_of(own[0]);
  const Dtype dtype = own[0].x.dtype;
  FinishArgs args{.experts = static_cast<int>(experts()), .routing = own[0].routing()};
  for (int i = 0; i < count; ++i) {
    auto store = std::ranges::find(stage.stores, i, &FusedLinear::Store::value);
    // A later value can overwrite the first product.
    if (store == stage.stores.end() && i == 0) {
      store = std::ranges::find_if(stage.stores, [&](const FusedLinear::Store& each) {
        return each.value >= count && task_.output(each.output).dtype == dtype;
      });
    }
    own[i].write_to(store != stage.stores.end()
                        ? task_.output(store->output).view(shape, row_major_strides(shape))
                        : empty(shape, dtype));
    multiply(own[i]);
    args.products[i] = own[i].out.data;
  }
  if (stage.program.code.empty() && !step_.after_sum) return;

  const std::string program = stages_.bind(stage, shape, count, count);
  const std::string after = step_.after_sum ? bind_after_sum() : "";
  // For few elements, a thread for each finishes sooner.
  constexpr int64_t kPackedElements = int64_t{1} << 15;
  const int64_t size = step_.after_sum ? task_.output().size() : product(shape);
  const bool is_packed =
      size >= kPackedElements && shape.back() % kPack == 0 && stages_.moves_in_packs(kPack);
  const int64_t width = is_packed ? kPack : 1;
  args.packs = size / width;
  args.row_packs = divider_by(shape.back() / width);
  args.programs = stages_.args;
  constexpr std::string_view kHeader = "epilogue/finish.cuh";
  launch(step_.after_sum
             ? kernel(kHeader, "finish_experts", width, dtype, program, step_.sum_dtype, after)
             : kernel(kHeader, "finish_products", width, dtype, count, program),
         {ceil_div(args.packs, kFinishThreads), kFinishThreads, 0, true}, args);
}

void fused_linear_kernel(Task& task) {
  for (int i = 0; i < task.output_count(); ++i) task.allocate(i);
  Launcher(task).run();
}

const RegisterKernel kFusedLinear(op::kFusedLinear, DeviceType::gpu, fused_linear_kernel);

}  // namespace
}  // namespace brazen::cuda
