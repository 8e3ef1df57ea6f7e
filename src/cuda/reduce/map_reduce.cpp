// A reduction whose first launch computes an elementwise chain where it would load.

#include "core/patterns/map_reduce.h"

#include <algorithm>
#include <cstring>

#include "cuda/elementwise.h"
#include "cuda/kernels/reduce/map_reduce_args.h"
#include "cuda/reduce/reduce.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

using Args = MapReduceArgs<Program::kMaxInputs>;
using Sources = std::span<const Tensor* const>;

const GpuKernel& kernel_for(const Program& program, Sources inputs, const Reduction& reduction) {
  const auto [pack, packs] = reduction.tile;
  KernelKey key;
  key.add("map_reduce", reduction.has_columns, reduction.reducer, pack, packs);
  add_chain(key, program, inputs);
  const auto spell = [&] {
    return KernelName{"reduce/map_reduce.cuh",
                      instance_of("map_reduce", reduction.has_columns, reduction.reducer, pack,
                                  packs, spell_chain(program), spell_inputs(inputs))};
  };
  return find_kernel(key, std::cref(spell));
}

void map_reduce_kernel(Task& task) {
  const Program& program = task.program();
  const Tensor* listed[Program::kMaxInputs];
  const Sources inputs(listed, task.input_count());
  for (int i = 0; i < task.input_count(); ++i) listed[i] = &task.input_or_scalar(i);
  const Shape& whole = task.bound().shape(task.plan<MapReduce>().mapped);
  SmallVector<Strides, 4> strides;
  for (const Tensor* input : inputs) {
    strides.push_back(broadcast_strides(input->shape, input->strides, whole));
  }
  const size_t bytes = offsetof(Args, inputs) + inputs.size() * sizeof(Operand);
  Args args;
  std::memset(&args, 0, bytes);  // So that equal launches have equal bytes.
  SmallVector<Steps, Program::kMaxInputs> steps(inputs.size());
  const Dtype dtype = program.code.back().dtype;
  // `supports` takes no more axes than can be walked.
  std::ignore =
      make_walk(whole, {strides.data(), strides.size()}, args.walk, {steps.data(), steps.size()});
  const int pack = pack_length(size_of(dtype));
  bool has_packs = args.walk.lengths[0].divisor % pack == 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    args.inputs[i] = operand_of(*inputs[i], steps[i]);
    has_packs = has_packs && moves_in_packs(args.walk, *inputs[i], steps[i], pack);
  }
  const Producer chain{has_packs, [&](const Reduction& reduction) {
                         args.reduce = reduction.args;
                         launch_struct(kernel_for(program, inputs, reduction), reduction.launch,
                                       &args, bytes);
                       }};
  reduce(task, Tensor::wrap(nullptr, whole, dtype), &chain);
}

bool supports(const Step& step, const Bindings& bound) {
  const Shape& whole = bound.shape(static_cast<const MapReduce&>(*step.plan).mapped);
  return whole.size() <= kMaxAxes && product(whole) > product(bound.shape(step.results[0]));
}

const RegisterSupport kSupport(op::kMapReduce, DeviceType::gpu, supports);
const RegisterKernel kMapReduce(op::kMapReduce, DeviceType::gpu, map_reduce_kernel);

}  // namespace
}  // namespace brazen::cuda
