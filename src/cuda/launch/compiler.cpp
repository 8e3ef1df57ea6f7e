#include "cuda/launch/compiler.h"

#include <algorithm>
#include <memory>

#include "brazen/cuda.h"
#include "core/error.h"
#include "cuda/api/nvrtc.h"
#include "cuda/device/library.h"
#include "cuda/launch/sources.h"

namespace brazen::cuda {
namespace {

const Library& nvrtc() {
  static const Library& library = *new Library(cat("libnvrtc.so.", toolkit_version() / 1000));
  return library;
}

void check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return;
  fail<std::runtime_error>(
      "cuda", "NVRTC failed: ", BRAZEN_SYMBOL(nvrtc(), nvrtcGetErrorString)(result), ".");
}

#define BRAZEN_NVRTC(function, ...) check(BRAZEN_SYMBOL(nvrtc(), function)(__VA_ARGS__))

/// The embedded files that a text includes, directly or not.
std::vector<SourceFile> included_by(std::string_view text) {
  constexpr std::string_view kDirective = "#include ";
  std::vector<SourceFile> files;
  for (size_t scanned = 0;; text = files[scanned++].text) {
    for (size_t at = text.find(kDirective); at != text.npos; at = text.find(kDirective, at + 1)) {
      std::string_view name = text.substr(std::min(at + kDirective.size() + 1, text.size()));
      name = name.substr(0, name.find_first_of("\">"));
      const auto is_named = [name](const SourceFile& file) { return name == file.name; };
      const auto found = std::ranges::find_if(source_files(), is_named);
      if (found != source_files().end() && std::ranges::none_of(files, is_named)) {
        files.push_back(*found);
      }
    }
    if (scanned == files.size()) return files;
  }
}

std::vector<std::string> options_for(const KernelSource& source, int architecture) {
  // Hopper's own matrix instructions exist only in the target with an "a".
  std::vector<std::string> options = {
      cat("--gpu-architecture=sm_", architecture, architecture == 90 ? "a" : ""), "--std=c++20",
      "--device-as-default-execution-space"};
  options.emplace_back("--no-cache");  // The driver's cache would only repeat ours.
  options.insert(options.end(), source.options.begin(), source.options.end());
  return options;
}

template <class Items, class Text>
std::vector<const char*> pointers(const Items& items, Text text) {
  std::vector<const char*> result(items.size());
  std::ranges::transform(items, result.begin(), text);
  return result;
}

}  // namespace

KernelSource own_kernel(std::string_view header, std::string_view instance) {
  // As on the CPU, an elementwise chain rounds after every step, so that fusing changes no bit.
  // So do the encoders of weights, which must give the CPU's bytes.
  const bool contracts = !header.starts_with("elementwise") && header != "reduce/map_reduce.cuh" &&
                         header != "rowwise/row_program.cuh" && header != "quant/quantize.cuh";
  return {cat("#include \"cuda/kernels/", header, "\"\nusing namespace brazen::cuda;\n"),
          cat("brazen::cuda::", instance),
          {contracts ? "--fmad=true" : "--fmad=false"}};
}

Cubin compile(const KernelSource& source, int architecture) {
  const std::vector<SourceFile> files = included_by(source.text);
  nvrtcProgram program = nullptr;
  BRAZEN_NVRTC(nvrtcCreateProgram, &program, source.text.c_str(), "kernel.cu",
               static_cast<int>(files.size()), pointers(files, &SourceFile::text).data(),
               pointers(files, &SourceFile::name).data());
  const std::unique_ptr<nvrtcProgram, nvrtcResult (*)(nvrtcProgram*)> owner(
      &program, BRAZEN_SYMBOL(nvrtc(), nvrtcDestroyProgram));
  BRAZEN_NVRTC(nvrtcAddNameExpression, program, source.instance.c_str());

  std::vector<std::string> options = options_for(source, architecture);
  for (const std::string& folder : include_directories()) options.push_back("-I" + folder);
  const nvrtcResult result = BRAZEN_SYMBOL(nvrtc(), nvrtcCompileProgram)(
      program, static_cast<int>(options.size()),
      pointers(options, [](const std::string& option) { return option.c_str(); }).data());
  size_t bytes = 0;
  if (result != NVRTC_SUCCESS) {
    BRAZEN_NVRTC(nvrtcGetProgramLogSize, program, &bytes);
    std::string log(bytes, 0);
    BRAZEN_NVRTC(nvrtcGetProgramLog, program, log.data());
    const bool lacks_header = log.find("not open source file") != std::string::npos;
    fail<std::runtime_error>(
        "cuda", "Cannot compile ", source.instance, " for sm_", architecture, ":\n", log.c_str(),
        lacks_header ? "`pip install 'brazen[cuda]'` brings CUDA's own headers." : "");
  }
  const char* symbol = nullptr;
  BRAZEN_NVRTC(nvrtcGetLoweredName, program, source.instance.c_str(), &symbol);
  BRAZEN_NVRTC(nvrtcGetCUBINSize, program, &bytes);
  Cubin cubin{symbol, std::string(bytes, 0)};
  BRAZEN_NVRTC(nvrtcGetCUBIN, program, cubin.image.data());
  return cubin;
}

bool includes_other_files(const KernelSource& source) {
  constexpr std::string_view kWord = "include";
  std::string_view rest = source.text;
  for (size_t at = 0; (at = rest.find(kWord)) != rest.npos;) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t", at + kWord.size()), rest.size()));
    if (rest.starts_with("</") || (rest.starts_with('"') && !rest.starts_with("\"cuda/kernels/"))) {
      return true;
    }
  }
  return false;
}

std::string compiler_input(const KernelSource& source, int architecture) {
  std::string input = cat(compiler_version(), "\n", source.instance, "\n", source.text, "\n");
  for (const std::string& option : options_for(source, architecture)) input += option + "\n";
  for (const SourceFile& file : included_by(source.text)) input += file.text;
  return input;
}

int compiler_version() {
  int major = 0, minor = 0;
  BRAZEN_NVRTC(nvrtcVersion, &major, &minor);
  return 1000 * major + 10 * minor;
}

std::string compile_kernel(const std::string& header, const std::string& instance,
                           int architecture) {
  return compile(own_kernel(header, instance), architecture).image;
}

}  // namespace brazen::cuda
