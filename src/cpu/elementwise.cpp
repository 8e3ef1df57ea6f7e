// The block interpreter. It cuts the output into tiles of a few hundred elements, and runs one
// vector loop per instruction over each, so that intermediate values stay in the first-level cache.

#include "cpu/elementwise.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <forward_list>

#include "core/ops/graph.h"
#include "core/runtime/backend.h"
#include "cpu/block.h"
#include "cpu/convert.h"
#include "cpu/copy.h"
#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

using scalar::Function;
using Sources = std::span<const Tensor* const>;

/// A thread's registers, each of which holds one value for a tile. They fit a 32 KB first-level
/// cache beside the lines that are streaming through it.
constexpr int64_t kRegisterBytes = 24 * 1024;
/// Long enough to hide a loop's call, and short enough that memory traffic overlaps arithmetic.
constexpr int64_t kMaxTile = 512;
/// Tiles hold whole vectors where they can.
constexpr int64_t kTileMultiple = 16;

constexpr int64_t kLineBytes = 64;
/// Smaller results, with their inputs, tend to be in the second-level cache already.
constexpr int64_t kStreamingBytes = int64_t{1} << 20;

constexpr int kMaxValues = Program::kMaxInputs + Program::kMaxInstructions;
/// The first of the slots that stand for the outputs' memory. Inputs have the first slots.
constexpr int kOutputSlot = kMaxValues;

/// A program as calls of loops on numbered slots.
class Steps {
 public:
  Steps(const Program& program, Sources inputs) {
    const int first = static_cast<int>(inputs.size());
    const int end = first + static_cast<int>(program.code.size());
    for (int i = 0; i < first; ++i) define(i, inputs[i]->dtype, i);
    int last_use[kMaxValues];
    for (int value = first; value < end; ++value) {
      const Program::Instruction& instruction = program.code[value - first];
      for (int i = 0; i < instruction.arity; ++i) last_use[instruction.operands[i]] = value;
    }
    for (const int value : program.more_outputs) last_use[value] = end;
    uint64_t taken = (uint64_t{1} << first) - 1;
    for (int value = first; value < end; ++value) {
      const Program::Instruction& instruction = program.code[value - first];
      define(value, instruction.dtype, std::countr_one(taken));
      taken |= uint64_t{1} << slots_[value];
      translate(instruction, slots_[value], value + 1 == end);
      for (const int operand : std::span(instruction.operands, instruction.arity)) {
        if (operand >= first && last_use[operand] == value) {
          taken &= ~(uint64_t{1} << slots_[operand]);
        }
      }
    }
    // These come last, since an output may have the memory of an input.
    int output = kOutputSlot;
    for (const int value : program.more_outputs) {
      add(conversion_loops().store[dtypes_[value]], ++output, slots_[value]);
    }
  }

  int slot_count() const { return slot_count_; }
  /// Bytes in the widest element that a slot holds.
  int64_t width() const { return width_; }
  int size() const { return static_cast<int>(steps_.size()); }

  /// Calls `between()` before each step.
  template <class Between>
  void run(void* const* slots, int64_t elements, Between between) const {
    for (const Step& step : steps_) {
      between();
      step.loop(slots[step.out], slots[step.a], slots[step.b], slots[step.c], elements);
    }
  }

 private:
  struct Step {
    BlockLoop loop;
    int out, a, b, c;
  };

  void define(int value, Dtype dtype, int slot) {
    dtypes_[value] = dtype;
    slots_[value] = slot;
    slot_count_ = std::max(slot_count_, slot + 1);
    width_ = std::max(width_, size_of(dtype));
  }

  void add(BlockLoop loop, int out, int operand) {
    steps_.push_back({loop, out, operand, operand, operand});
  }

  void translate(const Program::Instruction& instruction, int slot, bool is_last) {
    const ConversionLoops& conversions = conversion_loops();
    const auto function = static_cast<Function>(instruction.function);
    const int* operands = instruction.operands;
    const int last = operands[instruction.arity - 1];
    const Dtype from = dtypes_[last];
    const Dtype to = instruction.dtype;
    const bool is_narrow = to != compute_dtype(to);
    const int out = is_last && !is_narrow ? kOutputSlot : slot;

    if (function != Function::astype) {
      steps_.push_back({loop_for(function, from), out, slots_[operands[0]],
                        slots_[operands[instruction.arity / 2]], slots_[last]});
      // Storing rounds by itself, and tests and choices give values that need no rounding.
      const bool is_exact =
          function == Function::where || scalar::signature_of(function).rule.result.has_value();
      if (is_narrow && !is_last && !is_exact)
        add(conversions.cast[compute_dtype(to)][to], out, out);
    } else if (is_last && compute_dtype(from) == compute_dtype(to)) {
      return add(conversions.store[to], kOutputSlot, slots_[last]);
    } else {
      add(conversions.cast[compute_dtype(from)][to], out, slots_[last]);
    }
    if (is_last && is_narrow) add(conversions.store[to], kOutputSlot, out);
  }

  Dtype dtypes_[kMaxValues];
  int slots_[kMaxValues];
  SmallVector<Step, 16> steps_;
  int slot_count_ = 0;
  int64_t width_ = 4;
};

/// Cuts a shape into tiles: each is a stretch of one axis, with the whole of the axes after it.
class Tiling {
 public:
  Tiling(Sources inputs, const Tensor& output, int64_t capacity) : shape(output.shape) {
    for (const Tensor* input : inputs) {
      strides.push_back(broadcast_strides(input->shape, input->strides, shape));
    }
    collapse(shape, strides);
    axis = static_cast<int>(shape.size()) - 1;
    while (axis > 0 && inner * shape[axis] <= capacity) inner *= shape[axis--];
    stretches = ceil_div(shape[axis], capacity / inner);
    stretch = ceil_div(shape[axis], stretches);
    if (inner == 1) stretch = round_up(stretch, kTileMultiple);
    stretches = ceil_div(shape[axis], stretch);
    count = stretches * product(std::span(shape.data(), axis));
    for (const Strides& steps : strides) is_dense.push_back(has_dense_tiles(steps));
  }

  bool has_dense_tiles(const Strides& steps) const {
    int64_t expected = 1;
    for (int i = static_cast<int>(shape.size()) - 1; i >= axis; --i) {
      if (steps[i] != expected && shape[i] != 1) return false;
      expected *= shape[i];
    }
    return true;
  }

  /// Gives an input's tile, widened: in its own memory if possible, and otherwise in `scratch`.
  std::byte* read(size_t input, Dtype dtype, std::byte* source, int64_t length,
                  std::byte* scratch) const {
    if (!is_dense[input]) {
      gather(scratch, source, dtype, strides[input], axis, length);
    } else if (dtype != compute_dtype(dtype)) {
      conversion_loops().load[dtype](scratch, source, 1, length * inner, 0, 1);
    } else {
      return source;
    }
    return scratch;
  }

  /// Widens `length` entries of axis `first` of an input, and gives the end of what it wrote.
  std::byte* gather(std::byte* out, const std::byte* source, Dtype dtype, const Strides& steps,
                    size_t first, int64_t length) const {
    const size_t remaining = shape.size() - first;
    if (remaining > 2) {
      for (int64_t i = 0; i < length; ++i) {
        out = gather(out, source + i * steps[first] * size_of(dtype), dtype, steps, first + 1,
                     shape[first + 1]);
      }
      return out;
    }
    const int64_t rows = remaining == 2 ? length : 1;
    const int64_t columns = remaining == 2 ? shape.back() : length;
    conversion_loops().load[dtype](out, source, rows, columns, steps[first], steps.back());
    return out + rows * columns * size_of(compute_dtype(dtype));
  }

  Shape shape;
  SmallVector<Strides, Program::kMaxInputs> strides;
  /// Whether each input's elements in a tile are neighbours in memory.
  SmallVector<bool, Program::kMaxInputs> is_dense;
  int axis;
  int64_t inner = 1;  ///< Elements in one entry of `axis`.
  int64_t stretch;    ///< Entries of `axis` in a full tile.
  int64_t stretches;  ///< Tiles along `axis`.
  int64_t count;
};

/// Asks for the memory after a tile, a share before each step. Only the first and last steps touch
/// memory, so without this it would idle while the others compute.
class Lookahead {
 public:
  /// With no steps, it asks for nothing.
  Lookahead(int64_t tile_bytes, int steps)
      : tile_bytes_(tile_bytes), lines_(steps > 0 ? ceil_div(tile_bytes, kLineBytes * steps) : 0) {}

  void follow(const void* tile) {
    next_ = static_cast<const std::byte*>(tile) + std::max(tile_bytes_, kLeastAhead);
  }
  void fetch_share() {
    for (int64_t i = 0; i < lines_; ++i, next_ += kLineBytes) __builtin_prefetch(next_, 0, 2);
  }

 private:
  /// A tile of a narrow type is done sooner than memory answers.
  static constexpr int64_t kLeastAhead = 4096;

  int64_t tile_bytes_;
  int64_t lines_;
  const std::byte* next_ = nullptr;
};

/// Brings one input's tiles into its slot.
class Reader {
 public:
  Reader(const Tiling& tiling, const Tensor& input, int index, int steps)
      : lookahead(tiling.is_dense[index] ? tiling.stretch * tiling.inner * input.itemsize() : 0,
                  steps),
        tiling_(&tiling),
        input_(&input),
        strides_(&tiling.strides[index]),
        index_(index) {}

  /// Moves to the start of the tiled axis, at that position of the axes before it.
  void seek(int64_t outer) {
    row_ = offset_of(outer, std::span(tiling_->shape.data(), tiling_->axis), *strides_);
  }

  void* read(int64_t start, int64_t length, std::byte* scratch) {
    const Dtype dtype = input_->dtype;
    std::byte* source = input_->data + (row_ + start * (*strides_)[tiling_->axis]) * size_of(dtype);
    lookahead.follow(source);
    // A scalar, or a row that is broadcast, is still there from the last tile.
    if (source != source_ || length > length_) {
      tile_ = tiling_->read(index_, dtype, source, length, scratch);
      source_ = source;
      length_ = length;
    }
    return tile_;
  }

  Lookahead lookahead;

 private:
  const Tiling* tiling_;
  const Tensor* input_;
  const Strides* strides_;
  int index_;
  int64_t row_ = 0;
  const std::byte* source_ = nullptr;  ///< Of `tile_`.
  std::byte* tile_ = nullptr;
  int64_t length_ = 0;
};

/// A program that is ready to run on inputs of given layouts, so that nothing can fail after
/// donation.
class Interpreter {
 public:
  Interpreter(const Program& program, Sources inputs, const Tensor& output, bool streams = false)
      : steps_(program, inputs),
        capacity_(std::min(kMaxTile, kRegisterBytes / (steps_.slot_count() * steps_.width()) /
                                         kTileMultiple * kTileMultiple)),
        tiling_(inputs, output, capacity_),
        grain_(grain_for(tiling_.stretch * tiling_.inner * steps_.size() / 2)),
        prefetching_steps_((streams || output.nbytes() >= kStreamingBytes) && steps_.size() > 1
                               ? steps_.size()
                               : 0) {}

  /// The outputs are row-major.
  void run(Sources inputs, Sources outputs) const {
    if (tiling_.count == 1) return run_only_tile(inputs, outputs);
    parallel_for(tiling_.count, grain_,
                 [&](int64_t begin, int64_t end) { run_tiles(inputs, outputs, begin, end); });
  }

 private:
  /// Finding its way among tiles would take longer than a small kernel's arithmetic.
  void run_only_tile(Sources inputs, Sources outputs) const {
    alignas(64) std::byte registers[kRegisterBytes];
    void* slots[kOutputSlot + Program::kMaxOutputs];
    place_registers(registers, slots);
    const int64_t length = tiling_.shape[tiling_.axis];
    for (size_t i = 0; i < inputs.size(); ++i) {
      slots[i] = tiling_.read(i, inputs[i]->dtype, inputs[i]->data, length,
                              static_cast<std::byte*>(slots[i]));
    }
    for (size_t i = 0; i < outputs.size(); ++i) slots[kOutputSlot + i] = outputs[i]->data;
    steps_.run(slots, length * tiling_.inner, [] {});
  }

  void place_registers(std::byte* registers, void** slots) const {
    for (int i = 0; i < steps_.slot_count(); ++i) {
      slots[i] = registers + i * capacity_ * steps_.width();
    }
  }

  void run_tiles(Sources inputs, Sources outputs, int64_t begin, int64_t end) const {
    alignas(64) std::byte registers[kRegisterBytes];
    const int64_t register_bytes = capacity_ * steps_.width();
    void* slots[kOutputSlot + Program::kMaxOutputs];
    place_registers(registers, slots);
    SmallVector<Reader, Program::kMaxInputs> readers;
    for (size_t i = 0; i < inputs.size(); ++i) {
      readers.push_back(Reader(tiling_, *inputs[i], i, prefetching_steps_));
    }
    Lookahead written(tiling_.stretch * tiling_.inner * outputs[0]->itemsize(), prefetching_steps_);

    const int64_t axis_length = tiling_.shape[tiling_.axis];
    int64_t start = begin % tiling_.stretches * tiling_.stretch;
    for (int64_t tile = begin, outer = begin / tiling_.stretches; tile < end; ++outer, start = 0) {
      for (Reader& reader : readers) reader.seek(outer);
      for (; start < axis_length && tile < end; start += tiling_.stretch, ++tile) {
        const int64_t length = std::min(tiling_.stretch, axis_length - start);
        for (size_t i = 0; i < readers.size(); ++i) {
          slots[i] = readers[i].read(start, length, registers + i * register_bytes);
        }
        const int64_t first = (outer * axis_length + start) * tiling_.inner;
        for (size_t i = 0; i < outputs.size(); ++i) {
          slots[kOutputSlot + i] = outputs[i]->data + first * outputs[i]->itemsize();
        }
        written.follow(slots[kOutputSlot]);
        steps_.run(slots, length * tiling_.inner, [&] {
          if (prefetching_steps_ == 0) return;
          for (Reader& reader : readers) reader.lookahead.fetch_share();
          written.fetch_share();
        });
      }
    }
  }

  Steps steps_;
  int64_t capacity_;  ///< Elements in a register.
  Tiling tiling_;
  int64_t grain_;
  int prefetching_steps_;
};

/// Whether a tile would take one element from each of hundreds of cache lines, which a transposing
/// copy uses in full.
bool is_transposed(const Tensor& input) {
  return input.ndim() >= 2 && input.dim(-1) >= kMaxTile / 4 &&
         std::abs(input.stride(-1)) * input.itemsize() >= kLineBytes &&
         std::ranges::find(input.strides, 1) != input.strides.end();
}

/// A task's inputs, with a row-major copy in the place of each that is transposed.
class KernelInputs {
 public:
  KernelInputs(const Task& task, Tensor (*copy)(const Tensor&)) {
    for (int i = 0; i < task.input_count(); ++i) {
      const Tensor& input = task.input(i);
      inputs_.push_back(is_transposed(input) ? &copies_.emplace_front(copy(input)) : &input);
    }
  }
  Sources all() const { return {inputs_.data(), inputs_.size()}; }

 private:
  SmallVector<const Tensor*, Program::kMaxInputs> inputs_;
  std::forward_list<Tensor> copies_;
};

Tensor layout_of_copy(const Tensor& input) {
  return Tensor::wrap(nullptr, input.shape, input.dtype);
}

class Elementwise final : public PreparedKernel {
 public:
  explicit Elementwise(const Task& task)
      : interpreter_(task.program(), KernelInputs(task, layout_of_copy).all(), task.output()) {}

  void launch(Task& task) override {
    const KernelInputs inputs(task, [](const Tensor& input) { return row_major(input); });
    const Tensor* outputs[Program::kMaxOutputs];
    const int count = task.output_count();
    for (int i = 0; i < count; ++i) outputs[i] = &task.donate_any_or_allocate(i);
    interpreter_.run(inputs.all(), Sources(outputs, count));
  }

 private:
  Interpreter interpreter_;
};

const RegisterKernel kElementwise(op::kElementwise, DeviceType::cpu, prepared_kernel<Elementwise>);

}  // namespace

void run_program(const Program& program, Sources inputs, Sources outputs, bool streams) {
  if (outputs[0]->size() > 0)
    Interpreter(program, inputs, *outputs[0], streams).run(inputs, outputs);
}

Tensor untransposed(const Tensor& input) { return is_transposed(input) ? row_major(input) : input; }

void convert(const Tensor& source, const Tensor& destination) {
  if (destination.size() == 0) return;
  if (source.dtype == destination.dtype) return copy(source, destination);
  if (!destination.is_row_major()) return copy(converted(source, destination.dtype), destination);
  Program program;
  program.code.push_back({static_cast<int64_t>(Function::astype), destination.dtype, 1, {0}});
  const Tensor* const inputs[] = {&source};
  const Tensor* const outputs[] = {&destination};
  run_program(program, inputs, outputs);
}

Tensor converted(const Tensor& tensor, Dtype dtype) {
  if (tensor.dtype == dtype) return row_major(tensor);
  Tensor result = Tensor::empty(tensor.shape, dtype);
  convert(tensor, result);
  return result;
}

}  // namespace brazen::cpu
