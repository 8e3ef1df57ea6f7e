// A function file must either be refused with a clear error, or be safe to call, differentiate and
// map, whatever it says. So the checksums are mended, as someone who meant harm would mend them.

#include <bit>
#include <random>

#include "brazen/brazen.h"
#include "harness.h"
#include "transforms/function_file.h"

using namespace brazen;
using namespace brazen::fuzz;

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace {

constexpr size_t kVersionAt = 8, kSizeAt = 16, kChecksumAt = 24, kDescriptionAt = 32;
// A valid file may ask for any amount of memory and time, so larger arrays are not computed.
constexpr int64_t kMostElements = 1 << 12;

int64_t word_at(const uint8_t* data, size_t at) {
  int64_t word = 0;
  std::memcpy(&word, data + at, sizeof(word));
  return word;
}

void set_word(uint8_t* data, size_t at, int64_t word) {
  std::memcpy(data + at, &word, sizeof(word));
}

/// The bytes that each of a description's constants takes, or nothing if that is unclear or large.
std::optional<std::vector<int64_t>> constant_bytes(std::span<const uint8_t> description) {
  size_t at = 0;
  bool clear = true;
  const auto below = [&](int64_t limit) {
    const int64_t word = at + 8 <= description.size() ? word_at(description.data(), at) : -1;
    at += 8;
    clear = clear && word >= 0 && word < limit;
    return clear ? word : 0;
  };
  const int64_t metadata_bytes = below(4096);
  at += metadata_bytes;
  std::vector<int64_t> sizes;
  int64_t total = 0;
  for (int64_t count = below(64); count > 0; --count) {
    int64_t bytes = size_of(static_cast<Dtype>(below(kDtypeCount)));
    for (int64_t ndim = below(5); ndim > 0; --ndim) bytes *= below(1024);
    sizes.push_back(bytes);
    total += bytes;
  }
  return clear && total < 8 * kMostElements ? std::optional(sizes) : std::nullopt;
}

/// Cuts or pads what follows the description to the constants' sizes, and adds their checksum.
void mend_constants(std::vector<uint8_t>& bytes, size_t at, const std::vector<int64_t>& sizes) {
  uint64_t checksum = 0;
  for (const int64_t size : sizes) {
    const size_t end = at + size;
    if (bytes.size() < end) bytes.resize(end, 1);
    for (; at < end; at = std::min(at + 8, end)) {
      uint64_t word = 0;
      std::memcpy(&word, bytes.data() + at, std::min<size_t>(8, end - at));
      checksum = std::rotl((checksum + word + 1) * 0x9e3779b97f4a7c15, 31);
    }
  }
  bytes.resize(at + 8);
  set_word(bytes.data(), at, static_cast<int64_t>(checksum));
}

/// With the right version, sizes and checksums.
std::optional<MemoryFile> mended(std::vector<uint8_t> bytes) {
  if (bytes.size() < kDescriptionAt) return std::nullopt;
  const size_t size =
      std::min<size_t>(word_at(bytes.data(), kSizeAt), bytes.size() - kDescriptionAt);
  const std::span description(bytes.data() + kDescriptionAt, size);
  uint64_t checksum = 0xcbf29ce484222325;
  for (const uint8_t byte : description) checksum = (checksum ^ byte) * 0x100000001b3;
  set_word(bytes.data(), kVersionAt, 2);
  set_word(bytes.data(), kSizeAt, static_cast<int64_t>(size));
  set_word(bytes.data(), kChecksumAt, static_cast<int64_t>(checksum));
  if (const auto sizes = constant_bytes(description)) {
    mend_constants(bytes, kDescriptionAt + size, *sizes);
  }
  return MemoryFile(bytes.data(), bytes.size());
}

bool is_small(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t length : shape) count *= std::max<int64_t>(length, 1);
  return count <= kMostElements;
}

/// Small values of either sign, so that as indices some are in range and some are not.
array argument(const Shape& shape, Dtype dtype) {
  std::vector<int> values(product(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int>((i * i + i / 3) % 7) - 1;
  return {values, shape, dtype};
}

/// Evaluates what `build` gives, if all that it takes is small. An op may refuse, in its own words.
void attempt(const std::function<Arrays()>& build) {
  unless_refused(
      [&] {
        const Arrays outputs = build();
        std::vector<const Node*> pending, seen;
        for (const array& output : outputs) pending.push_back(output.node());
        while (!pending.empty()) {
          const Node* node = pending.back();
          pending.pop_back();
          if (std::ranges::find(seen, node) != seen.end()) continue;
          seen.push_back(node);
          if (!is_small(node->value.shape) || seen.size() > 300) return false;
          for (const array& input : node->inputs) pending.push_back(input.node());
        }
        eval(outputs);
        for (const array& output : outputs) {
          std::vector<std::byte> bytes(output.nbytes() + 1);
          output.copy_elements(bytes.data(), output.dtype());
        }
        return true;
      },
      "[");
}

void run(const ImportedFunction& imported, const FunctionFile::Graph& graph) {
  const auto has_small = [](const std::vector<Spec>& specs) {
    return std::ranges::all_of(specs, is_small, &Spec::shape);
  };
  if (!has_small(graph.inputs) ||
      !std::ranges::all_of(graph.tape.code, has_small, &Tape::Instruction::results)) {
    return;
  }
  const Function function = [&](const Arrays& all) {
    const auto first_named = all.end() - std::ssize(graph.keywords);
    NamedArrays named;
    auto next = first_named;
    for (const std::string& keyword : graph.keywords) named.emplace(keyword, *next++);
    return imported({all.begin(), first_named}, named);
  };
  const auto arguments = [&](const std::function<Shape(Shape)>& change) {
    Arrays all;
    for (const Spec& spec : graph.inputs) all.push_back(argument(change(spec.shape), spec.dtype));
    return all;
  };
  const Arrays given = arguments([](Shape shape) { return shape; });
  attempt([&] { return function(given); });
  attempt([&] { return vjp(function, given, function(given)).second; });
  attempt([&] { return jvp(function, given, given).second; });
  attempt([&] { return vmap(function)(arguments([](Shape shape) { return join({2}, shape); })); });
  if (!graph.serves_any_shape) return;
  attempt([&] {
    return function(arguments([](Shape shape) {
      for (int64_t& length : shape) length /= 2;
      return shape;
    }));
  });
}

void check(MemoryFile file) {
  const auto read =
      unless_refused([&] { return read_function_file(file); }, "[import_function] Cannot read");
  if (!read) return;
  const ImportedFunction imported = import_function(file);
  for (const FunctionFile::Graph& graph : read->graphs) run(imported, graph);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  unless_refused(
      [&] {
        MemoryFile file(data, size);
        return import_function(file);
      },
      "[import_function] Cannot read");
  if (auto file = mended({data, data + size})) check(std::move(*file));
  return 0;
}

/// A graph stays valid only if a length or a dtype changes wherever it occurs, which no mutation of
/// bytes would do. So this picks a small word, and replaces it in one place, some or all.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  std::vector<size_t> places;
  for (size_t at = kDescriptionAt; at + 8 <= size;) {
    const int64_t word = word_at(data, at);
    // Only an op's name breaks the words' alignment, and the word before it is its length.
    const bool has_name = word > 1 && word < 32 && at + 9 < size &&
                          std::isupper(data[at + 8]) != 0 && std::isalpha(data[at + 9]) != 0;
    if (!has_name && word >= -256 && word <= 256) places.push_back(at);
    at += has_name ? 8 + word : 8;
  }
  if (places.empty() || random() % 5 == 0) return LLVMFuzzerMutate(data, size, max_size);

  constexpr int64_t kEdges[] = {-1,
                                -2,
                                17,
                                31,
                                32,
                                33,
                                64,
                                65,
                                128,
                                256,
                                INT32_MAX,
                                int64_t{1} << 32,
                                int64_t{1} << 57,
                                INT64_MAX,
                                INT64_MIN};
  const size_t chosen = places[random() % places.size()];
  const int64_t old = word_at(data, chosen);
  const int64_t replacement = random() % 4 == 0 ? kEdges[random() % std::size(kEdges)]
                                                : static_cast<int64_t>(random() % kDtypeCount);
  const auto spread = random() % 3;
  for (const size_t at : places) {
    const bool follows = spread == 1 || (spread == 2 && random() % 2 == 0);
    if (at == chosen || (follows && word_at(data, at) == old)) set_word(data, at, replacement);
  }
  return size;
}
