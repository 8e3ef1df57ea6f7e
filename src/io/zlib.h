#pragma once

// The system's zlib, opened when it is first needed so that building takes no headers.

#include <cstddef>
#include <cstdint>
#include <span>

namespace brazen::io {

/// Extends the CRC-32 of earlier bytes, which is 0 for none.
uint32_t extend_crc32(uint32_t crc, std::span<const std::byte> bytes);

/// One raw deflate stream, in either direction.
class Deflate {
 public:
  enum class Direction : uint8_t { compress, decompress };
  enum class Progress : uint8_t {
    moving,
    ended,
    stuck,  ///< The data is invalid, or there was no input or no room to go on with.
  };

  explicit Deflate(Direction direction);
  Deflate(const Deflate&) = delete;
  Deflate& operator=(const Deflate&) = delete;
  ~Deflate();

  /// Moves the start of both spans past what it has used. `is_last` says that no input follows.
  Progress step(std::span<const std::byte>& input, std::span<std::byte>& output, bool is_last);

  /// zlib's z_stream, whose layout is fixed for all of libz.so.1.
  struct Stream {
    const std::byte* input;
    unsigned input_bytes;
    unsigned long total_input;
    std::byte* output;
    unsigned output_bytes;
    unsigned long total_output;
    const char* message;
    void* state;
    void* allocator[3];
    int data_type;
    unsigned long checksum, reserved;
  };

 private:
  bool compresses_;
  Stream stream_{};
};

}  // namespace brazen::io
