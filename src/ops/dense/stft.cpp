// The short-time Fourier transform and its inverse.

#include <algorithm>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/fft.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "core/error.h"
#include "core/layout.h"
#include "ops/shape/with_length.h"

namespace brazen::fft {
namespace {

int64_t checked_hop(std::string_view op, int64_t n_fft, Length hop_length) {
  const int64_t hop = hop_length.value_or(n_fft / 4);
  if (n_fft < 1 || hop < 1) {
    fail(op, "n_fft and hop_length must be positive, but they are ", n_fft, " and ", hop, ".");
  }
  return hop;
}

/// The window in the middle of a frame.
array frame_window(std::string_view op, int64_t n_fft, Length win_length,
                   const OptionalArray& window) {
  if (window && window->ndim() != 1) {
    fail(op, "The window must be a vector, but its shape is ", window->shape(), ".");
  }
  const int64_t length = window ? window->size() : win_length.value_or(n_fft);
  if (length < 1 || length > n_fft) {
    fail(op, "The window's length must be from 1 to n_fft = ", n_fft, ", but it is ", length, ".");
  }
  const int64_t before = (n_fft - length) / 2;
  return pad(window ? *window : ones({length}), {before}, {n_fft - length - before});
}

PadMode pad_mode_named(std::string_view name) {
  if (name == "reflect") return PadMode::reflect;
  if (name == "constant") return PadMode::constant;
  if (name == "edge") return PadMode::edge;
  if (name == "symmetric") return PadMode::symmetric;
  fail("stft", "The pad_mode must be 'constant', 'edge', 'reflect' or 'symmetric', but it is '",
       name, "'.");
}

/// Sums (..., frames, n) into a signal, with each frame `hop` later than the one before.
array overlap_add(const array& frames, int64_t hop) {
  const int64_t count = frames.shape(-2);
  const int64_t pieces = ceil_div(frames.shape(-1), hop);
  const int64_t slots = count + pieces - 1;
  // Row r holds piece r of every frame. Reading the rows one slot shorter than they were written
  // shifts row r by r slots, where its pieces belong.
  const array rows =
      swapaxes(unflatten(with_length(frames, -1, pieces * hop), -1, {pieces, hop}), -3, -2);
  const array flat = flatten(with_length(rows, -2, slots + 1), -3, -1);
  const array shifted =
      unflatten(with_length(flat, -1, pieces * slots * hop), -1, {pieces, slots * hop});
  return with_length(sum(shifted, -2), -1, (count - 1) * hop + frames.shape(-1));
}

}  // namespace

array stft(const array& x, int64_t n_fft, Length hop_length, Length win_length,
           const OptionalArray& window, bool center, std::string_view pad_mode,
           std::string_view norm, std::optional<bool> onesided) {
  if (x.ndim() == 0) fail("stft", "The input needs at least one axis.");
  const int64_t hop = checked_hop("stft", n_fft, hop_length);
  const array weights = frame_window("stft", n_fft, win_length, window);
  Shape margin(x.ndim(), 0);
  margin.back() = n_fft / 2;
  const array signal = center ? pad(x, margin, margin, pad_mode_named(pad_mode)) : x;
  if (signal.shape(-1) < n_fft) {
    fail("stft", "An input of shape ", x.shape(), " is too short for n_fft = ", n_fft, ".");
  }
  const int64_t count = (signal.shape(-1) - n_fft) / hop + 1;
  const array frames = as_strided(signal, join(dims(x.shape(), 0, -1), {count, n_fft}),
                                  join(dims(row_major_strides(signal.shape()), 0, -1), {hop, 1}));
  const auto transform = onesided.value_or(x.dtype() != complex64) ? rfft : fft;
  return matrix_transpose(transform(frames * weights, n_fft, -1, norm));
}

array istft(const array& stft_matrix, Length n_fft, Length hop_length, Length win_length,
            const OptionalArray& window, bool center, std::string_view norm,
            std::optional<bool> onesided, Length length) {
  if (stft_matrix.ndim() < 2 || stft_matrix.shape(-1) == 0) {
    fail("istft", "The input must be (..., frequencies, frames) with a frame, but its shape is ",
         stft_matrix.shape(), ".");
  }
  if (length && *length < 0) fail("istft", "The length ", *length, " is negative.");
  const int64_t frequencies = stft_matrix.shape(-2);
  const bool is_half = onesided.value_or(true);
  const int64_t n = n_fft.value_or(is_half ? 2 * (frequencies - 1) : frequencies);
  const int64_t hop = checked_hop("istft", n, hop_length);
  const array weights = frame_window("istft", n, win_length, window);
  checked_size("istft", {stft_matrix.shape(-1), hop});
  const array spectra = matrix_transpose(stft_matrix);
  const array frames = is_half ? irfft(spectra, n, -1, norm) : real(ifft(spectra, n, -1, norm));
  const array energy =
      overlap_add(broadcast_to(square(astype(weights, float32)), {frames.shape(-2), n}), hop);
  // MLX's floor, which gives zeros where no window reaches.
  constexpr double kLeastEnergy = 1e-8;
  const array signal = overlap_add(frames * weights, hop) / maximum(energy, array(kLeastEnergy));
  const int64_t margin = center ? n / 2 : 0;
  const int64_t total = signal.shape(-1);
  return with_length(slice_axis(signal, -1, margin, total), -1,
                     length.value_or(total - 2 * margin));
}

}  // namespace brazen::fft
