#include "cuda/quant/weights.h"

#include <numeric>

#include "cuda/device/allocator.h"
#include "cuda/launch/launch.h"
#include "cuda/tensors.h"
#include "quant/inputs.h"

namespace brazen::cuda {

std::string decoder_for(const quant::Format& format, Dtype scales) {
  if (!format.has_biases()) return cat("mode::", format.mode);
  return instance_of("mode::affine", format.bits, format.group_size, scales);
}

Tensor as_matrices(const Tensor& tensor) {
  return tensor.ndim() > 1 ? tensor : tensor.view({1, tensor.dim(0)}, {0, tensor.stride(0)});
}

Weights::Weights(const Task& task, std::span<const int> inputs, const quant::Format& packing)
    : format(&packing), part_count(static_cast<int>(inputs.size())) {
  for (int i = 0; i < part_count; ++i) parts[i] = as_matrices(task.input(inputs[i]));
  align_rows();
}

Weights::Weights(const Task& task, int first)
    : format(&quant::format_of(task)), part_count(task.input_count() - first) {
  for (int i = 0; i < part_count; ++i) parts[i] = as_matrices(task.input(first + i));
  align_rows();
}

Weights::Weights(const quant::Format& affine, Tensor codes, Tensor scales, Tensor biases)
    : format(&affine),
      parts{std::move(codes), std::move(scales), std::move(biases)},
      part_count(3) {
  align_rows();
}

void Weights::align_rows() {
  // A decoder loads a chunk of a stream, or a block, in pieces as wide as its size allows.
  const int piece = format->has_scales() ? std::min(format->group_size, kChunk) * format->bits / 8
                                         : format->block_bytes;
  for (int i = 0; i < part_count; ++i) {
    const int64_t alignment = i == 0 ? std::gcd(piece, 16) : 1;
    if (!has_aligned_rows(parts[i], alignment)) parts[i] = row_major(parts[i], alignment);
  }
}

int64_t Weights::count() const { return product(quant::batch_of(codes())); }

std::array<Buffer, 3> Weights::pad_to_vectors(Packed& packed) const {
  std::array<Buffer, 3> copies;
  const uint8_t** starts[] = {&packed.codes, &packed.scales, &packed.biases};
  for (int i = 0; i < part_count && !pads_allocations(); ++i) {
    const Buffer& memory = parts[i].buffer;
    if (!memory) continue;
    const int64_t skew = reinterpret_cast<intptr_t>(memory.data()) % 16, bytes = memory.bytes();
    if (skew == 0 && bytes % 16 == 0) continue;
    const Tensor padded = empty({round_up(skew + bytes, 16)}, uint8).view({bytes}, {1}, skew);
    copy({uint8, {bytes}, {1}, memory.data(), memory}, padded);
    *starts[i] = padded.as<uint8_t>() + (parts[i].data - memory.data());
    copies[i] = padded.buffer;
  }
  return copies;
}

Packed Weights::first_matrix() const {
  const auto start = [&](int i) { return parts[i].as<const uint8_t>(); };
  const auto stride = [&](int i) {
    return i < part_count && rows() > 1 ? parts[i].stride(-2) * parts[i].itemsize() : 0;
  };
  return {start(0), start(1), start(2), stride(0), stride(1), stride(2), rows(), columns()};
}

}  // namespace brazen::cuda
