// A RowProgram becomes template arguments, as an elementwise chain does.

#include <algorithm>
#include <cstring>

#include "core/patterns/map_reduce.h"
#include "cuda/elementwise.h"
#include "cuda/kernels/reduce/map_reduce_args.h"
#include "cuda/reduce/reduce.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

using Kind = RowProgram::Kind;
using Args = RowProgramArgs<Program::kMaxInputs>;
static_assert(RowProgram::kMaxAxes <= kMaxAxes && RowProgram::kMaxChosen <= kWarp);

std::string_view name_of(RowProgram::Extent extent) {
  constexpr std::string_view kNames[] = {"kOne", "kWhole", "kChosen"};
  return kNames[static_cast<int>(extent)];
}

/// A task's tensors, each with an axis for the rows' elements.
struct Operands {
  explicit Operands(Task& task)
      : program(task.plan<RowProgram>()),
        rows(dims(task.bound().shape(program.whole), 0, -1)),
        length(task.bound().shape(program.whole).back()),
        chosen(program.chosen(task.bound())) {
    for (int i = 0; i < task.input_count(); ++i) {
      inputs.push_back(with_row_axis(task.input_or_scalar(i), program.inputs[i]));
    }
    for (int i = 0; i < task.output_count(); ++i) {
      const RowProgram::Layout layout = program.layout_of(program.outputs[i]);
      const bool is_whole = layout.extent == RowProgram::Extent::whole;
      outputs.push_back(
          with_row_axis(is_whole ? task.donate_any_or_allocate(i) : task.allocate(i), layout));
    }
  }

  /// How a value lies in memory, or would if it were stored.
  Tensor stored(int value) const {
    if (value < std::ssize(inputs)) return inputs[value];
    const bool is_whole = program.layout_of(value).extent == RowProgram::Extent::whole;
    return Tensor::wrap(nullptr, join(rows, {is_whole ? length : chosen}), dtype_of(value));
  }
  Dtype dtype_of(size_t value) const {
    return value < inputs.size() ? inputs[value].dtype : program.code[value - inputs.size()].dtype;
  }

  const RowProgram& program;
  Shape rows;
  int64_t length, chosen;
  SmallVector<Tensor, 4> inputs, outputs;
};

/// What each thread of an instruction's unfused kernel would hold.
ThreadTile unfused_tile(const Operands& operands, const RowProgram::Instruction& own) {
  const Tensor rows = operands.stored(own.operands[0]);
  if (own.kind == Kind::softmax) return softmax_tile(rows);
  return reduction_tile(rows, rows.ndim() - 1, true);
}

bool combines(const RowProgram::Instruction& own) {
  return own.kind == Kind::reduce || own.kind == Kind::logsumexp || own.kind == Kind::softmax;
}

std::string order_of(const Operands& operands, const RowProgram::Instruction& own) {
  if (!operands.program.has_top()) return "OwnOrder";
  const ThreadTile tile = unfused_tile(operands, own);
  const int64_t threads = ceil_div(operands.stored(own.operands[0]).dim(-1), tile.count());
  return instance_of("TreeOrder", bits_for(tile.pack), bits_for(threads), bits_for(tile.packs));
}

bool is_packed(const Operands& operands, size_t input, int pack) {
  const Tensor& rows = operands.inputs[input];
  return pack > 1 && operands.program.inputs[input].extent == RowProgram::Extent::whole &&
         (rows.stride(-1) == 0 ||
          (rows.dim(-1) % pack == 0 && has_aligned_rows(rows, pack * rows.itemsize())));
}

std::string step_of(const Operands& operands, const RowProgram::Instruction& own) {
  const int a = own.operands[0], b = own.operands[own.arity / 2], c = own.operands[own.arity - 1];
  const std::string_view extent = name_of(own.layout.extent);
  const Dtype from = operands.dtype_of(a);
  const auto combine = static_cast<op::Combine>(own.function);
  switch (own.kind) {
    case Kind::elementwise:
      return instance_of("RowMap", spell_step({own.function, own.dtype, 3, {0, 1, 2}}), extent, a,
                         b, c);
    case Kind::reduce:
      return instance_of("RowReduce", order_of(operands, own),
                         reducer_for(combine, from, own.dtype), combine == op::Combine::mean,
                         own.dtype, a);
    case Kind::logsumexp:
      return instance_of("RowReduce", order_of(operands, own), instance_of("LogSumExp", from),
                         false, own.dtype, a);
    case Kind::softmax:
      return instance_of("RowSoftmax", order_of(operands, own), a);
    case Kind::top:
      return instance_of("RowTop", operands.program.takes_highest, extent, a);
    case Kind::take:
      return instance_of("RowTake", a, b);
  }
  return {};
}

const GpuKernel& kernel_for(const Operands& operands, ThreadTile tile) {
  const RowProgram& program = operands.program;
  KernelKey key;
  key.add("row_program", tile.pack, tile.packs, program.takes_highest, program.inputs.size(),
          program.code.size());
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    key.add(operands.inputs[i].dtype, program.inputs[i].extent, is_packed(operands, i, tile.pack));
  }
  for (const RowProgram::Instruction& own : program.code) {
    key.add(own.kind, own.function, own.dtype, own.layout.extent);
    for (const int operand : std::span(own.operands, own.arity)) key.add(operand);
    if (combines(own)) key.add(order_of(operands, own));
  }
  for (const int value : program.outputs) key.add(value);
  const auto spell = [&] {
    std::string text = cat("row_program<", tile.pack, ",", tile.packs, ",Chain<");
    for (const RowProgram::Instruction& own : program.code) text += step_of(operands, own) + ',';
    text.back() = '>';
    text += ",RowOutputs<";
    for (const int value : program.outputs) text += cat(value, ",");
    text.back() = '>';
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      text += instance_of(",RowInput", instance_of("Input", i, operands.inputs[i].dtype),
                          name_of(program.inputs[i].extent), is_packed(operands, i, tile.pack));
    }
    return KernelName{"rowwise/row_program.cuh", text + '>'};
  };
  return find_kernel(key, std::cref(spell));
}

void row_program_kernel(Task& task) {
  const Operands operands(task);
  const size_t count = operands.inputs.size();
  const size_t bytes = offsetof(Args, inputs) + count * sizeof(Operand);
  Args args;
  std::memset(&args, 0, bytes);  // So that equal launches have equal bytes.
  args.rows = product(operands.rows);
  args.length = static_cast<int>(operands.length);
  args.chosen = static_cast<int>(operands.chosen);
  SmallVector<Strides, 4> strides;
  for (const Tensor& input : operands.inputs) {
    strides.push_back(
        broadcast_strides(dims(input.shape, 0, -1), dims(input.strides, 0, -1), operands.rows));
  }
  SmallVector<Steps, Program::kMaxInputs> steps(count);
  // The pattern takes no more axes than can be walked.
  std::ignore = make_walk(operands.rows, {strides.data(), count}, args.walk, {steps.data(), count});
  for (size_t i = 0; i < count; ++i) {
    const Tensor& input = operands.inputs[i];
    Steps own{{input.dim(-1) > 1 ? input.stride(-1) : 0}};
    std::copy_n(steps[i].along, args.walk.ndim, own.along + 1);
    args.inputs[i] = operand_of(input, own);
  }
  for (size_t i = 0; i < operands.outputs.size(); ++i) args.outputs[i] = operands.outputs[i].data;

  constexpr int64_t kBlockThreads = 128;
  const RowProgram& program = operands.program;
  const ThreadTile tile =
      program.has_top() ? ThreadTile{1, 1 << bits_for(ceil_div(operands.length, kWarp))}
                        : unfused_tile(operands, *std::ranges::find_if(program.code, combines));
  const int64_t threads =
      program.has_top() ? kWarp : int64_t{1} << bits_for(ceil_div(operands.length, tile.count()));
  const Launch shape = row_launch(args.rows, threads, kBlockThreads);
  launch_struct(kernel_for(operands, tile), shape, &args, bytes);
}

bool supports(const Step& step, const Bindings& bound) {
  // Up to this size a launch costs more than reading the rows, however they lie.
  constexpr int64_t kFewElements = 1 << 16;
  const auto& program = static_cast<const RowProgram&>(*step.plan);
  const Shape& whole = bound.shape(program.whole);
  return whole.back() <= kMaxProgramRow &&
         (program.saves_passes() || product(whole) <= kFewElements);
}

const RegisterSupport kSupport(op::kRowProgram, DeviceType::gpu, supports);
const RegisterKernel kRowProgram(op::kRowProgram, DeviceType::gpu, row_program_kernel);

}  // namespace
}  // namespace brazen::cuda
