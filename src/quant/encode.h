#pragma once

// The formats' encoders. Each works on one group, gives the same bytes on every machine, and
// writes `format.block_bytes` of them to `packed`.

#include <optional>

#include "quant/encode_blocks.h"
#include "quant/format.h"

namespace brazen::quant {

/// MLX's affine encoding. The codes are chosen before the caller narrows the scale and the bias.
ScaleBias encode_affine(const Format& format, const float* values, Byte* packed);

/// MLX's mxfp4, mxfp8 and nvfp4. Gives the group's scale. `source` is the dtype that the values
/// were widened from, in which MLX rounds some steps.
Byte encode_small_floats(const Format& format, const float* values, Dtype source,
                         std::optional<float> global_scale, Byte* packed);

/// A block has an encoder if encode_blocks.h can pack it.
template <class Block>
concept Encodable = requires(Fit fit, Block block) { pack(fit, block); };

/// One block of a GGUF type, chosen for a low squared error. Unless `importance` is null, it weighs
/// each value's. Values past the type's range saturate. With a NaN or an infinity among them, the
/// whole block decodes as NaN.
void encode_block(const Format& format, const float* values, const float* importance, Byte* packed);

}  // namespace brazen::quant
