#include "brazen/fft.h"

#include "bind.h"

namespace brazen::python {
namespace {

struct Family {
  std::string name;
  decltype(&fft::fft) one_axis;
  decltype(&fft::fftn) several_axes;
  std::string doc;
};

void bind_fft(nb::module_& core) {
  nb::module_ module = submodule(core, "fft");
  module.doc() = "Discrete Fourier transforms of any length.";
  const Family families[] = {
      {"fft", fft::fft, fft::fftn, "The Fourier transform"},
      {"ifft", fft::ifft, fft::ifftn, "The inverse Fourier transform"},
      {"rfft", fft::rfft, fft::rfftn, "The half spectrum of real values"},
      {"irfft", fft::irfft, fft::irfftn, "The real values with this half spectrum"},
  };
  for (const auto& [name, one_axis, several_axes, doc] : families) {
    def_positional_op(module, name.c_str(), one_axis, (doc + ", along one axis.").c_str(), "a"_a,
                      "n"_a = nb::none(), "axis"_a = -1, "norm"_a = "backward");
    def_positional_op(module, (name + "2").c_str(), several_axes,
                      (doc + ", by default over the last two axes.").c_str(), "a"_a,
                      "s"_a = nb::none(), "axes"_a.none() = std::vector{-2, -1},
                      "norm"_a = "backward");
    def_positional_op(module, (name + "n").c_str(), several_axes,
                      (doc + ", by default over every axis.").c_str(), "a"_a, "s"_a = nb::none(),
                      "axes"_a = nb::none(), "norm"_a = "backward");
  }
  def_positional_op(module, "fftshift", fft::fftshift, "Moves the zero frequency to the middle.",
                    "a"_a, "axes"_a = nb::none());
  def_positional_op(module, "ifftshift", fft::ifftshift, "Undoes fftshift.", "a"_a,
                    "axes"_a = nb::none());
  def_positional_op(module, "fftfreq", fft::fftfreq,
                    "The frequency of each term of fft, for n samples that lie d apart.", "n"_a,
                    "d"_a = 1.0);
  def_positional_op(module, "rfftfreq", fft::rfftfreq,
                    "The frequency of each term of rfft, for n samples that lie d apart.", "n"_a,
                    "d"_a = 1.0);
  def_positional_op(module, "stft", fft::stft,
                    "Transforms windowed frames of the last axis, as (..., frequencies, frames).",
                    "x"_a, "n_fft"_a = 2048, "hop_length"_a = nb::none(),
                    "win_length"_a = nb::none(), "window"_a = nb::none(), "center"_a = true,
                    "pad_mode"_a = "reflect", "norm"_a = "backward", "onesided"_a = nb::none());
  def_positional_op(module, "istft", fft::istft, "The real signal with this short-time transform.",
                    "stft_matrix"_a, "n_fft"_a = nb::none(), "hop_length"_a = nb::none(),
                    "win_length"_a = nb::none(), "window"_a = nb::none(), "center"_a = true,
                    "norm"_a = "backward", "onesided"_a = nb::none(), "length"_a = nb::none());
}

const Bindings kFft(bind_fft);

}  // namespace
}  // namespace brazen::python
