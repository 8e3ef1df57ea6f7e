#pragma once

// As much of the zip format as npz files use: stored and deflated entries, and zip64.

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/sink.h"
#include "io/source.h"
#include "io/zlib.h"

namespace brazen::io {

inline constexpr int64_t kMaxDirectoryBytes = int64_t{256} << 20;

struct ZipEntry {
  std::string name;
  bool deflated;
  uint32_t crc;
  int64_t offset;        ///< Of its data in the file.
  int64_t stored_bytes;  ///< What it takes in the file.
  int64_t bytes;         ///< What it holds.
};

/// The entries lie inside the file and apart from each other, and deflate can reach their sizes.
/// Throws std::invalid_argument if the file is no zip archive.
std::vector<ZipEntry> read_zip_directory(const Source& source);

/// Reads what an entry holds, in order. With the last byte it checks the CRC.
class ZipEntryReader {
 public:
  /// Both must outlive the reader.
  ZipEntryReader(const Source& source, const ZipEntry& entry);

  void read(std::byte* destination, int64_t bytes);

 private:
  void inflate(std::span<std::byte> output);

  const Source& source_;
  const ZipEntry& entry_;
  int64_t given_ = 0;    ///< Bytes handed to the caller.
  int64_t fetched_ = 0;  ///< Bytes of a deflated entry that were read from the file.
  uint32_t crc_ = 0;
  std::optional<Deflate> deflate_;
  std::string buffer_;
  std::span<const std::byte> input_;  ///< The unused part of `buffer_`.
};

/// Writes an archive without ever going back in the file.
class ZipWriter {
 public:
  ZipWriter(Sink& sink, bool compresses) : sink_(sink), compresses_(compresses) {}

  /// The most bytes in a name.
  static constexpr size_t kMaxName = UINT16_MAX;

  /// What an entry takes in the directory.
  static int64_t directory_bytes(size_t name_bytes);

  /// Adds an entry that holds `parts`, one after another. The name must be UTF-8.
  void add(const std::string& name, std::initializer_list<std::span<const std::byte>> parts);
  /// Writes the directory.
  void finish();

 private:
  void write_deflated(std::initializer_list<std::span<const std::byte>> parts);

  Sink& sink_;
  bool compresses_;
  std::string directory_;
  uint64_t count_ = 0;
};

}  // namespace brazen::io
