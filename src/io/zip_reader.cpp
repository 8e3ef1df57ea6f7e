#include <algorithm>
#include <cstring>

#include "core/system/system.h"
#include "io/load.h"
#include "io/zip.h"
#include "io/zip_records.h"

namespace brazen::io {
namespace {

using namespace zip;

// Deflate's best case is 258 bytes from two bits.
constexpr int64_t kMaxExpansion = 1032;
// Small enough to be in the cache still when its CRC is taken.
constexpr int64_t kPieceBytes = int64_t{256} << 10;
// Reading only the start of an entry should not fetch a whole piece.
constexpr int64_t kFirstFetchBytes = 4096;

/// Gives nothing unless the record lies at `offset`.
template <class Record>
std::optional<Record> record_at(const Source& source, int64_t offset) {
  Record record;
  if (offset < 0 || offset > source.size() - static_cast<int64_t>(sizeof(record))) return {};
  source.read(offset, sizeof(record), &record);
  return record.signature == Record::kSignature ? std::optional(record) : std::nullopt;
}

/// The offset of the End record, which only a comment may follow.
int64_t find_end(const Source& source) {
  const int64_t start = std::max<int64_t>(0, source.size() - int64_t{sizeof(End) + UINT16_MAX});
  const std::string tail = source.read_string(start, source.size() - start, "its end");
  for (int64_t at = std::ssize(tail) - int64_t{sizeof(End)}; at >= 0; --at) {
    End end;
    std::memcpy(&end, tail.data() + at, sizeof(end));
    if (end.signature == End::kSignature && at + sizeof(end) + end.comment_bytes <= tail.size()) {
      return start + at;
    }
  }
  const std::string opening =
      source.read_string(0, std::min<int64_t>(source.size(), 2), "its start");
  const bool starts_well = !opening.empty() && std::string_view("PK").starts_with(opening);
  source.reject<std::invalid_argument>(
      starts_well ? "It is cut short, as by an unfinished download: the zip directory is missing."
                  : source.describe_mismatch("npz"));
}

struct Directory {
  int64_t start, end;
  uint64_t count;
  int64_t shift;  ///< Added to stated offsets, for an archive that other bytes precede.
};

Directory find_directory(const Source& source) {
  int64_t at = find_end(source);
  const End end = record_at<End>(source, at).value_or(End{});
  End64 wide{.disk = end.disk,
             .count = end.count,
             .directory_bytes = end.directory_bytes,
             .directory_offset = end.directory_offset};
  if (record_at<Locator64>(source, at - int64_t{sizeof(Locator64)})) {
    at -= sizeof(Locator64) + sizeof(End64);
    const std::optional<End64> found = record_at<End64>(source, at);
    if (!found) source.reject("Its zip64 end record is damaged.");
    wide = *found;
  }
  if (wide.disk != 0) source.reject("It is one part of a split zip archive, which is unsupported.");
  if (wide.count > kMaxArrays || wide.directory_bytes > kMaxDirectoryBytes) {
    source.reject("Its zip directory is over the limit of ", kMaxArrays, " entries and ",
                  kMaxDirectoryBytes, " bytes.");
  }
  const int64_t start = at - static_cast<int64_t>(wide.directory_bytes);
  if (start < 0 || wide.directory_offset > INT64_MAX / 2) {
    source.reject("Its zip directory lies outside the file.");
  }
  return {start, at, wide.count, start - static_cast<int64_t>(wide.directory_offset)};
}

/// The body of the zip64 field among an entry's extra fields, or nothing.
std::string_view zip64_values(std::string_view extra) {
  while (extra.size() >= sizeof(ExtraHeader)) {
    ExtraHeader header{};
    std::memcpy(&header, extra.data(), sizeof(header));
    const std::string_view body = extra.substr(sizeof(header), header.bytes);
    if (header.id == kZip64Extra) return body;
    extra.remove_prefix(sizeof(header) + body.size());
  }
  return {};
}

ZipEntry read_entry(const Source& source, Cursor& cursor, int64_t shift) {
  const auto record = cursor.read<DirectoryEntry>();
  if (record.signature != DirectoryEntry::kSignature)
    source.reject("Its zip directory is damaged.");
  const EntryFields fields = record.fields;
  const std::string name = cursor.read_string(fields.name_bytes);
  const std::string extra = cursor.read_string(fields.extra_bytes);
  cursor.read_string(record.comment_bytes);

  const auto reject = [&](const auto&... parts) {
    source.reject("The entry ", quote(name), parts...);
  };
  if ((fields.flags & kEncrypted) != 0) reject(" is encrypted.");
  if (fields.method != kStored && fields.method != kDeflated) {
    reject(" uses compression method ", fields.method, ", and only deflate is supported.");
  }
  std::string_view wide = zip64_values(extra);
  const auto widened = [&](uint32_t narrow) -> int64_t {
    if (narrow != kInExtra) return narrow;
    uint64_t value = 0;
    const size_t copied = wide.copy(reinterpret_cast<char*>(&value), sizeof(value));
    if (copied < sizeof(value) || value > INT64_MAX / 2) reject(" has a damaged zip64 field.");
    wide.remove_prefix(copied);
    return static_cast<int64_t>(value);
  };
  ZipEntry entry{.name = name, .deflated = fields.method == kDeflated, .crc = fields.crc};
  entry.bytes = widened(fields.bytes);
  entry.stored_bytes = widened(fields.stored_bytes);
  const int64_t header_offset = widened(record.header_offset) + shift;

  // A name has no checksum, but it is stored twice.
  const std::optional<LocalHeader> header = record_at<LocalHeader>(source, header_offset);
  const int64_t name_offset = header_offset + int64_t{sizeof(LocalHeader)};
  if (!header || source.read_string(name_offset, header->fields.name_bytes, "a name") != name) {
    reject(" is not where the zip directory says.");
  }
  entry.offset = name_offset + header->fields.name_bytes + header->fields.extra_bytes;
  source.require(entry.offset, entry.stored_bytes, "the entry " + quote(name));
  if (entry.deflated ? entry.bytes / kMaxExpansion > entry.stored_bytes
                     : entry.bytes != entry.stored_bytes) {
    reject(" claims to hold ", entry.bytes, " bytes, which its ", entry.stored_bytes, " cannot.");
  }
  return entry;
}

/// A small file can inflate to more than the machine has. Lazy arrays need to fit only one by one.
void require_memory(const Source& source, const std::vector<ZipEntry>& entries) {
  static const int64_t memory = usable_memory();
  int64_t needed = 0;
  for (const ZipEntry& entry : entries) {
    if (!entry.deflated) continue;
    needed = source.is_lasting() ? entry.bytes : needed + entry.bytes;
    if (needed > memory) {
      source.reject("With ", quote(entry.name), " it would inflate to ", needed,
                    " bytes, and this process may use ", memory, ".");
    }
  }
}

}  // namespace

std::vector<ZipEntry> read_zip_directory(const Source& source) {
  const Directory directory = find_directory(source);
  Cursor cursor(source, "the zip directory", directory.start);
  std::vector<ZipEntry> entries;
  while (entries.size() < directory.count && cursor.position() < directory.end) {
    entries.push_back(read_entry(source, cursor, directory.shift));
  }
  if (entries.size() != directory.count || cursor.position() != directory.end) {
    source.reject("Its zip directory does not hold the ", directory.count, " entries it claims.");
  }
  std::vector<Extent> extents;
  extents.reserve(entries.size());
  for (const ZipEntry& entry : entries) {
    extents.push_back({entry.offset, entry.stored_bytes, entry.name});
  }
  require_disjoint(source, std::move(extents));
  require_memory(source, entries);
  return entries;
}

ZipEntryReader::ZipEntryReader(const Source& source, const ZipEntry& entry)
    : source_(source), entry_(entry) {
  if (entry.deflated) deflate_.emplace(Deflate::Direction::decompress);
}

void ZipEntryReader::read(std::byte* destination, int64_t bytes) {
  if (bytes > entry_.bytes - given_) {
    source_.reject("The entry ", quote(entry_.name), " is cut short, at ", entry_.bytes, " bytes.");
  }
  for (int64_t done = 0; done < bytes; done += kPieceBytes) {
    const std::span piece(destination + done, std::min(kPieceBytes, bytes - done));
    if (deflate_) {
      inflate(piece);
    } else {
      source_.read(entry_.offset + given_, std::ssize(piece), piece.data());
    }
    crc_ = extend_crc32(crc_, piece);
    given_ += std::ssize(piece);
  }
  if (given_ == entry_.bytes && crc_ != entry_.crc) {
    source_.reject("The entry ", quote(entry_.name), " is damaged: its checksum is wrong.");
  }
}

void ZipEntryReader::inflate(std::span<std::byte> output) {
  while (!output.empty()) {
    if (input_.empty()) {
      const int64_t count =
          std::min(fetched_ == 0 ? kFirstFetchBytes : kPieceBytes, entry_.stored_bytes - fetched_);
      buffer_ = source_.read_string(entry_.offset + fetched_, count, "an entry");
      fetched_ += count;
      input_ = std::as_bytes(std::span(buffer_));
    }
    const Deflate::Progress progress = deflate_->step(input_, output, false);
    if (progress == Deflate::Progress::stuck ||
        (progress == Deflate::Progress::ended && !output.empty())) {
      source_.reject("The entry ", quote(entry_.name), " is damaged: it does not inflate.");
    }
  }
}

}  // namespace brazen::io
