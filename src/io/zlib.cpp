#include "io/zlib.h"

#include <algorithm>

#include "core/error.h"
#include "system/shared_library.h"

namespace brazen::io {
namespace {

using Stream = Deflate::Stream;

constexpr const char* kVersion = "1.2";  // zlib compares the first digit.
constexpr int kOk = 0, kStreamEnd = 1;
constexpr int kNoFlush = 0, kFinish = 4;
constexpr int kDefaultLevel = -1, kDeflated = 8, kDefaultMemory = 8, kDefaultStrategy = 0;
constexpr int kRawWindow = -15;                 // The largest window, and no wrapper.
constexpr size_t kMostBytes = size_t{1} << 30;  // For one call, whose counts have 32 bits.

struct Library {
  SharedLibrary library{{"libz.so.1"}};

  SharedLibrary::Symbol find(const char* name) const {
    if (!library.has(name)) {
      fail<std::runtime_error>("npz", "npz files need zlib, and libz.so.1 could not be loaded. ",
                               "Install the system's zlib package, or use safetensors.");
    }
    return library.symbol(name);
  }

  using Checksum = unsigned long(unsigned long, const std::byte*, size_t);
  using StartDeflate = int(Stream*, int, int, int, int, int, const char*, int);
  using StartInflate = int(Stream*, int, const char*, int);
  using Step = int(Stream*, int);
  using End = int(Stream*);

  Checksum* crc32 = find("crc32_z");
  StartDeflate* start_deflate = find("deflateInit2_");
  StartInflate* start_inflate = find("inflateInit2_");
  Step* deflate = find("deflate");
  Step* inflate = find("inflate");
  End* end_deflate = find("deflateEnd");
  End* end_inflate = find("inflateEnd");
};

const Library& zlib() {
  static const Library library;
  return library;
}

}  // namespace

uint32_t extend_crc32(uint32_t crc, std::span<const std::byte> bytes) {
  // Given a null pointer, zlib would start again from 0.
  return bytes.empty() ? crc : zlib().crc32(crc, bytes.data(), bytes.size());
}

Deflate::Deflate(Direction direction) : compresses_(direction == Direction::compress) {
  const int status =
      compresses_ ? zlib().start_deflate(&stream_, kDefaultLevel, kDeflated, kRawWindow,
                                         kDefaultMemory, kDefaultStrategy, kVersion, sizeof(Stream))
                  : zlib().start_inflate(&stream_, kRawWindow, kVersion, sizeof(Stream));
  if (status != kOk)
    fail<std::runtime_error>("npz", "zlib failed to start, with code ", status, ".");
}

Deflate::~Deflate() { (compresses_ ? zlib().end_deflate : zlib().end_inflate)(&stream_); }

Deflate::Progress Deflate::step(std::span<const std::byte>& input, std::span<std::byte>& output,
                                bool is_last) {
  const size_t offered = std::min(input.size(), kMostBytes);
  const size_t room = std::min(output.size(), kMostBytes);
  stream_.input = input.data();
  stream_.input_bytes = offered;
  stream_.output = output.data();
  stream_.output_bytes = room;
  const int flush = is_last && offered == input.size() ? kFinish : kNoFlush;
  const int status =
      compresses_ ? zlib().deflate(&stream_, flush) : zlib().inflate(&stream_, kNoFlush);
  input = input.subspan(offered - stream_.input_bytes);
  output = output.subspan(room - stream_.output_bytes);
  if (status == kStreamEnd) return Progress::ended;
  return status == kOk ? Progress::moving : Progress::stuck;
}

}  // namespace brazen::io
