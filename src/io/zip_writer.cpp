#include <algorithm>

#include "core/error.h"
#include "io/zip.h"
#include "io/zip_records.h"

namespace brazen::io {
namespace {

using namespace zip;

constexpr int64_t kBufferBytes = int64_t{64} << 10;

std::string zip64_field(std::initializer_list<uint64_t> values) {
  std::string field;
  append_value(field, ExtraHeader{kZip64Extra, static_cast<uint16_t>(values.size() * 8)});
  for (const uint64_t value : values) append_value(field, value);
  return field;
}

}  // namespace

int64_t ZipWriter::directory_bytes(size_t name_bytes) {
  return static_cast<int64_t>(sizeof(DirectoryEntry) + name_bytes + sizeof(ExtraHeader) +
                              3 * sizeof(uint64_t));
}

// Every entry and every archive takes the zip64 form, so that large files run no code that small
// ones leave untested.
void ZipWriter::add(const std::string& name,
                    std::initializer_list<std::span<const std::byte>> parts) {
  EntryFields fields{.flags = kUtf8Name,
                     .stored_bytes = kInExtra,
                     .bytes = kInExtra,
                     .name_bytes = static_cast<uint16_t>(name.size())};
  uint64_t bytes = 0;
  for (const std::span<const std::byte> part : parts) {
    fields.crc = extend_crc32(fields.crc, part);
    bytes += part.size();
  }
  if (compresses_) {
    fields.method = kDeflated;
    fields.flags |= kSizesFollow;
  }

  const uint64_t header_offset = sink_.position();
  std::string extra = compresses_ ? zip64_field({0, 0}) : zip64_field({bytes, bytes});
  fields.extra_bytes = extra.size();
  sink_.write_value(LocalHeader{.fields = fields});
  sink_.write(name + extra);

  uint64_t stored_bytes = bytes;
  if (compresses_) {
    const int64_t start = sink_.position();
    write_deflated(parts);
    stored_bytes = sink_.position() - start;
    sink_.write_value(Sizes64{.crc = fields.crc, .stored_bytes = stored_bytes, .bytes = bytes});
  } else {
    for (const std::span<const std::byte> part : parts) sink_.write(part.data(), std::ssize(part));
  }

  extra = zip64_field({bytes, stored_bytes, header_offset});
  fields.extra_bytes = extra.size();
  append_value(directory_, DirectoryEntry{.fields = fields, .header_offset = kInExtra});
  directory_ += name + extra;
  ++count_;
}

void ZipWriter::write_deflated(std::initializer_list<std::span<const std::byte>> parts) {
  Deflate deflate(Deflate::Direction::compress);
  const Scratch<std::byte> buffer(kBufferBytes);
  const auto step = [&](std::span<const std::byte>& input, bool is_last) {
    std::span room(buffer.data(), kBufferBytes);
    const Deflate::Progress progress = deflate.step(input, room, is_last);
    if (progress == Deflate::Progress::stuck) {
      fail<std::runtime_error>("savez_compressed", "zlib failed to compress.");
    }
    sink_.write(buffer.data(), room.data() - buffer.data());
    return progress;
  };
  for (std::span<const std::byte> part : parts) {
    while (!part.empty()) step(part, false);
  }
  std::span<const std::byte> nothing;
  while (step(nothing, true) != Deflate::Progress::ended) {
  }
}

void ZipWriter::finish() {
  const uint64_t offset = sink_.position();
  const uint64_t bytes = directory_.size();
  sink_.write(directory_);
  // NumPy knows an empty archive by its starting with End.
  if (count_ > 0) {
    sink_.write_value(End64{.count_on_disk = count_,
                            .count = count_,
                            .directory_bytes = bytes,
                            .directory_offset = offset});
    sink_.write_value(Locator64{.end_offset = offset + bytes});
  }
  const auto count = static_cast<uint16_t>(std::min<uint64_t>(count_, UINT16_MAX));
  const auto narrow = [](uint64_t value) -> uint32_t {
    return std::min<uint64_t>(value, kInExtra);
  };
  sink_.write_value(End{.count_on_disk = count,
                        .count = count,
                        .directory_bytes = narrow(bytes),
                        .directory_offset = narrow(offset)});
}

}  // namespace brazen::io
