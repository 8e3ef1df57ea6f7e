// A RowProgram, as stages that each run one of the unfused kernels on a slab of whole rows.

#include "core/ops/sort.h"
#include "core/patterns/map_reduce.h"
#include "core/runtime/backend.h"
#include "cpu/convert.h"
#include "cpu/elementwise.h"
#include "cpu/reduce/reduce.h"
#include "cpu/reduce/slabs.h"

namespace brazen::cpu {
namespace {

using Kind = RowProgram::Kind;
using Extent = RowProgram::Extent;

using Values = SmallVector<int, 8>;

/// One instruction, or a chain of elementwise ones.
struct Stage {
  Values members;  ///< The last comes first.
  Values inputs, outputs;
  Program chain;  ///< Empty unless it is elementwise.
};

bool contains(const auto& values, int value) { return std::ranges::count(values, value) > 0; }

void write_chain(const RowProgram& program, Stage& stage) {
  Values numbered = stage.inputs;
  const auto number_of = [&](int value) {
    return static_cast<int>(std::ranges::find(numbered, value) - numbered.begin());
  };
  for (size_t i = stage.members.size(); i-- > 0;) {
    auto own = static_cast<const Program::Instruction&>(program.instruction(stage.members[i]));
    for (int& operand : std::span(own.operands, own.arity)) operand = number_of(operand);
    stage.chain.code.push_back(own);
    numbered.push_back(stage.members[i]);
  }
  for (size_t i = 1; i < stage.outputs.size(); ++i) {
    stage.chain.more_outputs.push_back(number_of(stage.outputs[i]));
  }
}

/// Going backwards, an elementwise value joins the earliest stage that reads it, if it can.
std::vector<Stage> stages_of(const RowProgram& program) {
  std::vector<Stage> stages;  // From the last to the first.
  const int first = static_cast<int>(program.inputs.size());
  for (int value = first + static_cast<int>(program.code.size()); value-- > first;) {
    const RowProgram::Instruction& own = program.instruction(value);
    const auto reads = [=](const Stage& stage) { return contains(stage.inputs, value); };
    const auto has_room = [&](const Stage& stage) {
      const RowProgram::Instruction& last = program.instruction(stage.members[0]);
      return own.kind == Kind::elementwise && last.kind == Kind::elementwise &&
             own.layout.extent == last.layout.extent &&
             stage.inputs.size() + own.arity <= Program::kMaxInputs &&
             stage.outputs.size() < Program::kMaxOutputs;
    };
    const auto reader = std::find_if(stages.rbegin(), stages.rend(), reads);
    const bool joins = reader != stages.rend() && has_room(*reader);
    const bool is_stored =
        !joins || contains(program.outputs, value) || std::ranges::count_if(stages, reads) > 1;
    Stage& stage = joins ? *reader : stages.emplace_back();
    if (joins) stage.inputs.erase(std::ranges::find(stage.inputs, value));
    if (is_stored) stage.outputs.push_back(value);
    stage.members.push_back(value);
    for (const int operand : std::span(own.operands, own.arity)) {
      if (!contains(stage.inputs, operand)) stage.inputs.push_back(operand);
    }
  }
  std::ranges::reverse(stages);
  for (Stage& stage : stages) {
    if (program.instruction(stage.members[0]).kind == Kind::elementwise)
      write_chain(program, stage);
  }
  return stages;
}

/// Writes `value(row, column)` all over a row-major tensor.
template <class T>
void generate_rows(const Tensor& out, auto value) {
  const int64_t length = out.dim(-1), rows = out.size() / length;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < length; ++i) out.as<T>()[row * length + i] = value(row, i);
  }
}

void top(const Tensor& rows, int64_t kth, bool takes_highest, const Tensor& out) {
  const Tensor order = Tensor::empty(rows.shape, uint32);
  argsort(rows, order, kth);
  const int64_t length = rows.dim(-1), first = takes_highest ? length - out.dim(-1) : 0;
  generate_rows<uint32_t>(
      out, [&](int64_t row, int64_t i) { return order.as<uint32_t>()[row * length + first + i]; });
}

template <class Word>
void take(const Tensor& rows, const Tensor& indices, const Tensor& out) {
  const Tensor dense = converted(rows, rows.dtype);
  const int64_t length = rows.dim(-1), count = out.dim(-1);
  generate_rows<Word>(out, [&](int64_t row, int64_t i) {
    return dense.as<Word>()[row * length + indices.as<uint32_t>()[row * count + i]];
  });
}

int64_t widest_item(const RowProgram& program) {
  int64_t widest = size_of(float16);
  for (const RowProgram::Instruction& own : program.code) {
    if (own.layout.extent == Extent::whole) widest = std::max(widest, size_of(own.dtype));
  }
  return widest;
}

class Rows final : public PreparedKernel {
 public:
  explicit Rows(const Task& task)
      : program_(task.plan<RowProgram>()),
        whole_(task.bound().shape(program_.whole)),
        chosen_(program_.chosen(task.bound())),
        stages_(stages_of(program_)) {
    if (program_.has_top()) kth_ = task.bound().params<op::ArgSortParams>(program_.whole).kth;
  }

  void launch(Task& task) override {
    std::vector<Tensor> stored;  // The inputs, and then the outputs.
    stored.reserve(task.input_count() + task.output_count());
    for (int i = 0; i < task.input_count(); ++i) {
      stored.push_back(untransposed(with_row_axis(task.input(i), program_.inputs[i])));
    }
    for (int i = 0; i < task.output_count(); ++i) {
      const RowProgram::Layout layout = program_.layout_of(program_.outputs[i]);
      // Only the last stage can write over what the others read.
      const bool donates = i == 0 && layout.extent == Extent::whole;
      stored.push_back(
          with_row_axis(donates ? task.donate_any_or_allocate() : task.allocate(i), layout));
    }
    Slabs(whole_, {std::ssize(whole_) - 1}, kSlabBytes / widest_item(program_))
        .for_each([&](const Slab& slab, SlabMemory& memory) { run(stored, slab, memory); });
  }

 private:
  void run(std::span<const Tensor> stored, const Slab& slab, SlabMemory& memory) const {
    const size_t first = program_.inputs.size();
    std::vector<Tensor> values(first + program_.code.size());
    for (size_t i = 0; i < stored.size(); ++i) {
      values[i < first ? i : program_.outputs[i - first]] = slab.of(stored[i]);
    }
    for (const Stage& stage : stages_) {
      const RowProgram::Instruction& last = program_.instruction(stage.members[0]);
      Shape shape = slab.shape;
      if (last.layout.extent == Extent::one) shape.back() = 1;
      if (last.layout.extent == Extent::chosen) shape.back() = chosen_;
      SmallVector<const Tensor*, Program::kMaxInputs> inputs, outputs;
      for (const int input : stage.inputs) inputs.push_back(&values[input]);
      for (const int output : stage.outputs) {
        if (values[output].data == nullptr) {
          values[output] = memory.tensor(output, shape, program_.instruction(output).dtype);
        }
        outputs.push_back(&values[output]);
      }
      run_stage(last, stage.chain, inputs, outputs);
    }
  }

  void run_stage(const RowProgram::Instruction& own, const Program& chain,
                 std::span<const Tensor* const> inputs,
                 std::span<const Tensor* const> outputs) const {
    const Tensor &rows = *inputs[0], &out = *outputs[0];
    switch (own.kind) {
      case Kind::elementwise:
        return run_program(chain, inputs, outputs, true);
      case Kind::reduce:
        return convert(reduce(static_cast<op::Combine>(own.function), rows, {rows.ndim() - 1}),
                       out);
      case Kind::logsumexp:
        return convert(logsumexp(rows, out.shape), out);
      case Kind::softmax:
        return softmax(rows, out);
      case Kind::top:
        return top(rows, kth_, program_.takes_highest, out);
      case Kind::take:
        return (rows.itemsize() == 2 ? take<uint16_t> : take<uint32_t>)(rows, *inputs[1], out);
    }
  }

  const RowProgram& program_;
  Shape whole_;
  int64_t chosen_, kth_ = op::kWholeOrder;
  std::vector<Stage> stages_;
};

bool supports(const Step& step, const Bindings& bound) {
  const auto& program = static_cast<const RowProgram&>(*step.plan);
  const Shape& whole = bound.shape(program.whole);
  if (program.has_top()) return true;
  const int64_t itemsize = widest_item(program);
  // The work before a softmax hides its reads, and it works in place, so alone it gains nothing.
  const bool reduces = std::ranges::any_of(program.code, [](const RowProgram::Instruction& own) {
    return own.kind == Kind::reduce || own.kind == Kind::logsumexp;
  });
  return reduces && program.saves_passes() && whole.back() * itemsize <= kSlabBytes &&
         repays_slabs(whole, itemsize);
}

const RegisterSupport kSupport(op::kRowProgram, DeviceType::cpu, supports);
const RegisterKernel kRowProgram(op::kRowProgram, DeviceType::cpu, prepared_kernel<Rows>);

}  // namespace
}  // namespace brazen::cpu
