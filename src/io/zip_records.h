#pragma once

// A zip archive's records, as they are stored. Each entry is a LocalHeader and its data. After the
// entries come a DirectoryEntry for each, in a large archive End64 and Locator64, and then End.

#include <cstdint>

namespace brazen::io::zip {

inline constexpr uint16_t kStored = 0, kDeflated = 8;
inline constexpr uint16_t kEncrypted = 1 << 0, kSizesFollow = 1 << 3, kUtf8Name = 1 << 11;
inline constexpr uint16_t kZip64Version = 45;

/// A 32-bit field with this value stands for the next 64-bit one in the extra field kZip64Extra.
inline constexpr uint32_t kInExtra = UINT32_MAX;
inline constexpr uint16_t kZip64Extra = 1;

struct [[gnu::packed]] ExtraHeader {
  uint16_t id;
  uint16_t bytes;
};

/// What a local header and a directory entry share. The name and the extra fields follow either.
struct [[gnu::packed]] EntryFields {
  uint16_t version_needed = kZip64Version;
  uint16_t flags = 0;
  uint16_t method = kStored;
  uint16_t time = 0;
  uint16_t date = 0x21;  ///< The first day of 1980, so that equal arrays give equal files.
  uint32_t crc = 0;
  uint32_t stored_bytes = 0, bytes = 0;
  uint16_t name_bytes = 0, extra_bytes = 0;
};

struct [[gnu::packed]] LocalHeader {
  static constexpr uint32_t kSignature = 0x04034b50;
  uint32_t signature = kSignature;
  EntryFields fields;
};

/// Follows the data of an entry that has kSizesFollow and kZip64Extra.
struct [[gnu::packed]] Sizes64 {
  uint32_t signature = 0x08074b50;
  uint32_t crc = 0;
  uint64_t stored_bytes = 0, bytes = 0;
};

struct [[gnu::packed]] DirectoryEntry {
  static constexpr uint32_t kSignature = 0x02014b50;
  uint32_t signature = kSignature;
  uint16_t version_made = kZip64Version;
  EntryFields fields;
  uint16_t comment_bytes = 0, disk = 0, internal_attributes = 0;
  uint32_t external_attributes = 0;
  uint32_t header_offset = 0;
};

struct [[gnu::packed]] End64 {
  static constexpr uint32_t kSignature = 0x06064b50;
  uint32_t signature = kSignature;
  uint64_t bytes_after_this_field = 44;
  uint16_t version_made = kZip64Version, version_needed = kZip64Version;
  uint32_t disk = 0, directory_disk = 0;
  uint64_t count_on_disk = 0, count = 0;
  uint64_t directory_bytes = 0, directory_offset = 0;
};

struct [[gnu::packed]] Locator64 {
  static constexpr uint32_t kSignature = 0x07064b50;
  uint32_t signature = kSignature;
  uint32_t end_disk = 0;
  uint64_t end_offset = 0;
  uint32_t disks = 1;
};

struct [[gnu::packed]] End {
  static constexpr uint32_t kSignature = 0x06054b50;
  uint32_t signature = kSignature;
  uint16_t disk = 0, directory_disk = 0;
  uint16_t count_on_disk = 0, count = 0;
  uint32_t directory_bytes = 0, directory_offset = 0;
  uint16_t comment_bytes = 0;
};

static_assert(sizeof(LocalHeader) == 30 && sizeof(DirectoryEntry) == 46 && sizeof(End) == 22);
static_assert(sizeof(Sizes64) == 24 && sizeof(End64) == 56 && sizeof(Locator64) == 20);

}  // namespace brazen::io::zip
