#pragma once

// Discrete Fourier transforms of any length, in single precision. The input is first cut or padded
// with zeros to the lengths asked for. `norm` says which direction is divided by the length:
// "backward", "forward", or "ortho" for its square root in both.

#include <string_view>

#include "brazen/array.h"

namespace brazen::fft {

using Length = std::optional<int64_t>;
/// One length for each of the axes, which must then be given too.
using Lengths = std::optional<Shape>;

array fft(const array& a, Length n = {}, int axis = -1, std::string_view norm = "backward");
array ifft(const array& a, Length n = {}, int axis = -1, std::string_view norm = "backward");
/// The first n / 2 + 1 terms of the transform of the real part.
array rfft(const array& a, Length n = {}, int axis = -1, std::string_view norm = "backward");
/// The n real values with that half spectrum. By default n is even.
array irfft(const array& a, Length n = {}, int axis = -1, std::string_view norm = "backward");

/// The same over several axes. The real transforms halve the last one listed.
array fftn(const array& a, const Lengths& s = {}, const AxisSet& axes = {},
           std::string_view norm = "backward");
array ifftn(const array& a, const Lengths& s = {}, const AxisSet& axes = {},
            std::string_view norm = "backward");
array rfftn(const array& a, const Lengths& s = {}, const AxisSet& axes = {},
            std::string_view norm = "backward");
array irfftn(const array& a, const Lengths& s = {}, const AxisSet& axes = {},
             std::string_view norm = "backward");

/// The same, by default over the last two axes.
inline array fft2(const array& a, const Lengths& s = {}, const AxisSet& axes = {-2, -1},
                  std::string_view norm = "backward") {
  return fftn(a, s, axes, norm);
}
inline array ifft2(const array& a, const Lengths& s = {}, const AxisSet& axes = {-2, -1},
                   std::string_view norm = "backward") {
  return ifftn(a, s, axes, norm);
}
inline array rfft2(const array& a, const Lengths& s = {}, const AxisSet& axes = {-2, -1},
                   std::string_view norm = "backward") {
  return rfftn(a, s, axes, norm);
}
inline array irfft2(const array& a, const Lengths& s = {}, const AxisSet& axes = {-2, -1},
                    std::string_view norm = "backward") {
  return irfftn(a, s, axes, norm);
}

/// Moves the zero frequency to the middle, and back.
array fftshift(const array& a, const AxisSet& axes = {});
array ifftshift(const array& a, const AxisSet& axes = {});

/// The frequency of each term of `fft` and of `rfft`, for n samples that lie `d` apart.
array fftfreq(int64_t n, double d = 1);
array rfftfreq(int64_t n, double d = 1);

/// Transforms frames of the last axis, giving (..., frequencies, frames). The hop is n_fft / 4 by
/// default. The window, by default `win_length` ones, is centred in the frame. `center` pads both
/// ends by n_fft / 2 first. Real input is `onesided` by default.
array stft(const array& x, int64_t n_fft = 2048, Length hop_length = {}, Length win_length = {},
           const OptionalArray& window = {}, bool center = true,
           std::string_view pad_mode = "reflect", std::string_view norm = "backward",
           std::optional<bool> onesided = {});

/// The real signal with that `stft`, in the least-squares sense, cut or padded to `length`.
array istft(const array& stft_matrix, Length n_fft = {}, Length hop_length = {},
            Length win_length = {}, const OptionalArray& window = {}, bool center = true,
            std::string_view norm = "backward", std::optional<bool> onesided = {},
            Length length = {});

}  // namespace brazen::fft
