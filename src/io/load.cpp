#include "io/load.h"

#include <algorithm>

#include "core/graph/node.h"
#include "core/runtime/backend.h"
#include "core/runtime/engine.h"
#include "cpu/pool.h"
#include "ops/rules.h"

namespace brazen::io {
namespace {

// A piece stays in a core's cache between reading and decoding, and repays its system calls.
constexpr int64_t kPieceBytes = int64_t{512} << 10;
// Threads take several pieces in a row, so that no two wait on the fault of one huge page.
constexpr int64_t kPiecesInRun = 4;
// Arrays up to this size, such as the weights of norms, are not worth keeping a file open for.
constexpr int64_t kCopiedBytes = int64_t{32} << 10;
constexpr uint64_t kMaxElements = uint64_t{1} << 56;

/// Has no inputs. Its payload fills one output or a tuple.
constinit Op load_op{"Load"};

struct LoadPayload : Payload {
  LoadPayload(SharedSource from, Specs what, Fill how, std::optional<int64_t> where)
      : source(std::move(from)), outputs(std::move(what)), fill(std::move(how)), offset(where) {}

  SharedSource source;  ///< Keeps the file open until the last of its arrays is evaluated.
  Specs outputs;
  Fill fill;
  std::optional<int64_t> offset;  ///< Of the only output, if it can be used where it lies.
};

Specs load_infer(const Inference& in) { return in.params.payload_as<LoadPayload>().outputs; }

/// Gives false if the output must be read instead.
bool map_output(Task& task, const Source& source, int64_t offset) {
  const std::shared_ptr<FileMapping> mapping = source.mapping();
  if (!mapping) return false;
  const Tensor& output = task.output();
  for_each_piece(source, output.nbytes(), 1,
                 [&](int64_t first, int64_t count) { mapping->populate(offset + first, count); });
  const Buffer range = mapping->range(offset, output.nbytes());
  task.alias({output.dtype, output.shape, row_major_strides(output.shape), range.data(), range});
  return true;
}

void load_kernel(Task& task) {
  const bool on_host = &task.backend() == backend_for(DeviceType::cpu);
  const auto& payload = task.params().payload_as<LoadPayload>();
  if (on_host && payload.offset && map_output(task, *payload.source, *payload.offset)) return;
  std::vector<Tensor> host;
  host.reserve(task.output_count());
  for (int i = 0; i < task.output_count(); ++i) {
    const Tensor& output = task.allocate(i);
    host.push_back(on_host ? output : Tensor::empty(output.shape, output.dtype));
  }
  payload.fill(*payload.source, host);
  for (int i = 0; i < task.output_count() && !on_host; ++i) {
    accelerator().upload(host[i].data, task.output(i).data, host[i].nbytes());
  }
}

const RegisterKernel kLoadKernel(load_op, load_kernel);
const RegisterRules kLoadRules(
    load_op, {.infer = load_infer, .arity = {0}, .zero_derivative = true, .has_payload = true});

Arrays load(const SharedSource& source, const std::vector<Spec>& outputs, Fill fill,
            std::optional<int64_t> offset) {
  if (!source->is_lasting()) {
    Arrays arrays;
    std::vector<Tensor> host;
    for (const Spec& spec : outputs) {
      arrays.push_back(array::uninitialized(spec.shape, spec.dtype));
      host.push_back(arrays.back().node()->value);
    }
    fill(*source, host);
    return arrays;
  }
  Params params;
  params.payload = std::make_shared<LoadPayload>(source, Specs(outputs.begin(), outputs.end()),
                                                 std::move(fill), offset);
  return apply_tuple("load", load_op, {}, std::move(params));
}

/// MLX does not pad a safetensors header, so its tensors lie at any offset. Their uint32 are packed
/// codes, which the kernels that decode or move them read as bytes.
bool can_be_used_in_place(int64_t offset, const Spec& spec) {
  const int64_t size = size_of(spec.dtype);
  return spec.dtype != bool_ && product(spec.shape) * size > kCopiedBytes &&
         (offset % size == 0 || spec.dtype == uint32);
}

}  // namespace

Arrays load_with(const SharedSource& source, const std::vector<Spec>& outputs, Fill fill) {
  return load(source, outputs, std::move(fill), std::nullopt);
}

array load_plain(const SharedSource& source, int64_t offset, const Spec& spec) {
  const auto fill = [offset](const Source& from, std::span<const Tensor> outputs) {
    const Tensor& output = outputs[0];
    read_in_pieces(from, offset, output.nbytes(), output.data);
    if (output.dtype == bool_) normalize_bools(output.data, output.size());
  };
  return load(source, {spec}, fill,
              can_be_used_in_place(offset, spec) ? std::optional(offset) : std::nullopt)[0];
}

void for_each_piece(const Source& source, int64_t items, int64_t item_bytes,
                    const std::function<void(int64_t first, int64_t count)>& body) {
  const int64_t piece = kPieceBytes / item_bytes;
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += piece) {
      body(first, std::min(piece, end - first));
    }
  };
  if (!source.is_lasting()) return run(0, items);
  const int64_t grain = kPiecesInRun * piece;
  int64_t done = 0;
  // A program that loads in the background has other work to do, so it keeps a core until it waits.
  for (const int64_t others = cpu::thread_count() - 1; done < items && runs_unawaited();) {
    const int64_t count = std::min(items - done, std::max<int64_t>(others, 1) * grain);
    cpu::between_tasks();
    cpu::parallel_for(count, grain, [&](int64_t a, int64_t b) { run(done + a, done + b); });
    done += count;
  }
  cpu::parallel_for(items - done, grain, [&](int64_t a, int64_t b) { run(done + a, done + b); });
}

void read_in_pieces(const Source& source, int64_t offset, int64_t bytes, std::byte* destination) {
  for_each_piece(source, bytes, 1, [&](int64_t first, int64_t count) {
    source.read(offset + first, count, destination + first);
  });
}

void normalize_bools(std::byte* data, int64_t count) {
  std::transform(data, data + count, data,
                 [](std::byte value) { return std::min(value, std::byte{1}); });
}

Shape checked_shape(const Source& source, std::string_view name,
                    std::span<const uint64_t> lengths) {
  if (lengths.size() > kMaxDims) {
    source.reject(quote(name), " has ", lengths.size(), " axes, and the limit is ", kMaxDims, ".");
  }
  // An empty axis does not excuse the others, since strides are their products.
  uint64_t elements = 1;
  for (const uint64_t length : lengths) {
    if (__builtin_mul_overflow(elements, std::max<uint64_t>(length, 1), &elements) ||
        elements > kMaxElements) {
      source.reject("The shape of ", quote(name), " is impossibly large.");
    }
  }
  return {lengths.begin(), lengths.end()};
}

}  // namespace brazen::io
