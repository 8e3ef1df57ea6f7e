#pragma once

// Packed weights as kernels read them.

#include <array>
#include <string>

#include "core/runtime/backend.h"
#include "cuda/kernels/quant/formats/packed.h"
#include "quant/format.h"

namespace brazen::cuda {

/// The decoder's type, as a template argument (kernels/quant/formats/formats.cuh).
std::string decoder_for(const quant::Format& format, Dtype scales);

/// A stack of matrices whose rows are dense, and aligned as the format's decoder needs.
struct Weights {
  /// A task's inputs from `first` on, copied only if they must be.
  Weights(const Task& task, int first);
  Weights(const Task& task, std::span<const int> inputs, const quant::Format& packing);
  Weights(const quant::Format& affine, Tensor codes, Tensor scales, Tensor biases);

  /// The codes, then any scales, then any biases. Each has two axes or more.
  std::span<Tensor> arrays() { return {parts, parts + part_count}; }
  std::span<const Tensor> arrays() const { return {parts, parts + part_count}; }
  const Tensor& codes() const { return parts[0]; }
  int64_t count() const;
  int64_t rows() const { return codes().dim(-2); }
  int64_t columns() const { return format->unpacked_length(codes().dim(-1)); }
  Packed first_matrix() const;
  /// Copies to shared memory read all of each aligned 16 bytes that they touch. That cannot fault,
  /// but a memory checker sees it when allocations are not padded. In that case this moves `packed`
  /// to padded copies of the arrays that need one, and gives their memory.
  std::array<Buffer, 3> pad_to_vectors(Packed& packed) const;
  std::string decoder() const { return decoder_for(*format, parts[1].dtype); }

  const quant::Format* format;
  Tensor parts[3];
  int part_count;

 private:
  void align_rows();
};

/// A tensor with one axis becomes a single row.
Tensor as_matrices(const Tensor& tensor);

/// Writes all values to `out`, which is row-major, of a float dtype, and aligned to 16 bytes. Each
/// is rounded once, unless `rounds_as_scales` asks for what op::kDequantize describes.
void dequantize(const Weights& w, const Tensor& out, bool rounds_as_scales = false);

}  // namespace brazen::cuda
