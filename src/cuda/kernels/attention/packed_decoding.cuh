#pragma once

// `flash_decoding` on a quantized cache. A lane loads chunks of codes into registers a step ahead,
// and decodes them into the warp's tile, so each value is rounded once to the queries' dtype.

#include "cuda/kernels/attention/flash_decoding.cuh"
#include "cuda/kernels/quant/formats/formats.cuh"

namespace brazen::cuda {

/// A lane stores the 64 bytes of a chunk of halves. A gap of 32 after each 128 puts the eight lanes
/// that store together in different banks.
template <class T, int kKind, int kRows, int kWidth>
struct DecodedTile : SharedTile<T, kKind, kRows, kWidth> {
  static constexpr int kGap = kKind == kSimt ? 0 : 32;
  static constexpr int offset(int row, int chunk) {
    return row * (DecodedTile::kRowBytes + (kWidth + 63) / 64 * kGap) + chunk * 16 +
           chunk / 8 * kGap;
  }
};

/// kWidth columns of one head's packed rows. Without kAhead, they are loaded only when they are
/// due.
template <class Traits, class D, int kWidth, bool kAhead>
class PackedRows {
  using T = typename Traits::Element;
  static constexpr int kStep = Traits::kStep, kChunks = kWidth / kChunk;
  /// The lanes that lie side by side on a row.
  static constexpr int kAcross = kChunks % 4 == 0 ? 4 : 2 - kChunks % 2;
  static constexpr int kEach = (kStep * kChunks + kWarp - 1) / kWarp;

 public:
  using Tile = DecodedTile<T, Traits::kKind, kStep, kWidth>;

  __forceinline__ PackedRows(const Block<Traits>& block, const HeadTensor& codes,
                             const GroupScales& groups, int width, int first_column, char* memory)
      : tile_{{memory}},
        rows_{codes.row<uint8_t>(block.batch, block.kv_head, 0),
              groups.scales.row<uint8_t>(block.batch, block.kv_head, 0),
              groups.biases.row<uint8_t>(block.batch, block.kv_head, 0),
              codes.position_stride,
              groups.scales.position_stride,
              groups.biases.position_stride},
        first_chunk_(first_column / kChunk),
        last_chunk_(width / kChunk - 1) {}

  __forceinline__ void prefetch(int position) const {
    const Packed row = rows_.from_row(position);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 128 / D::kChunkBytes)
      prefetch_line(row.codes + in_row(chunk) * D::kChunkBytes);
    prefetch_line(row.scales);
    prefetch_line(row.biases);
  }

  __forceinline__ void load_ahead(int first, int end) {
#pragma unroll
    for (int i = 0; i < (kAhead ? kEach : 0); ++i) held_[i] = fetch(i, first, end);
  }

  /// Gives the first of some steps, which was loaded ahead, and starts to load the second.
  __forceinline__ Tile take(KeySteps steps) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const Place at = place(i);
      if (kStep * kChunks % kWarp != 0 && at.chunk >= kChunks) continue;
      store(kAhead ? held_[i] : fetch(i, steps.first, steps.end),
            tile_.data + Tile::offset(at.row, at.chunk * kChunk / Tile::kPack));
    }
    load_ahead(steps.first + steps.stride, steps.end);
    __syncwarp();
    return tile_;
  }

 private:
  struct Place {
    int row, chunk;
  };
  static Place place(int i) {
    const unsigned number = i * kWarp + threadIdx.x % kWarp, run = number / kAcross;
    return {static_cast<int>(run % kStep),
            static_cast<int>(run / kStep * kAcross + number % kAcross)};
  }

  /// The last chunk and the last row stand for any after them, whose products are not kept.
  unsigned in_row(int chunk) const {
    constexpr bool kMayPass = kWidth == kMaxSliceWidth || kStep * kChunks % kWarp != 0;
    return kMayPass ? min(first_chunk_ + chunk, last_chunk_) : chunk;
  }
  __forceinline__ D fetch(int i, int first, int end) const {
    const Place at = place(i);
    return D::fetch(rows_.from_row(min(first + at.row, end - 1)), in_row(at.chunk));
  }

  static __forceinline__ void store(const D& chunk, char* to) {
    const DecodedChunk<D> decoded(chunk);
#pragma unroll
    for (int at = 0; at < kChunk; at += Tile::kPack) {
      if constexpr (Traits::kKind == kSimt) {
        const auto values =
            make_pack<Tile::kPack>([&](int i) { return decoded.value(D::slot(at + i)); });
        store_pack(reinterpret_cast<T*>(to) + at, narrow_pack<T>(values));
      } else {
        store_pack(reinterpret_cast<uint32_t*>(to) + at / 2, make_pack<4>([&](int i) {
                     const int low = D::slot(at + 2 * i), high = D::slot(at + 2 * i + 1);
                     const uint32_t pair = decoded.template pair<T>(low / 2);
                     if (low % 2 == 0 && high == low + 1) return pair;
                     return prmt(pair, decoded.template pair<T>(high / 2),
                                 0x5410 + low % 2 * 0x22 + high % 2 * 0x2200);
                   }));
      }
    }
  }

  const Tile tile_;
  const Packed rows_;
  const int first_chunk_, last_chunk_;
  D held_[kEach];
};

/// See cache_stream.cuh. Each tile lies where a plain cache has its two stages.
template <class KeyDecoder, class ValueDecoder>
struct PackedCache {
  template <class Traits>
  class Stream {
    template <class D, int kWidth>
    static constexpr int kHeldRegisters = Traits::kStep * kWidth / kChunk * (D::kBits + 2) / kWarp;
    static constexpr int kOfKeys = kHeldRegisters<KeyDecoder, Traits::kKeyWidth>;
    static constexpr int kOfValues = kHeldRegisters<ValueDecoder, Traits::kValueWidth>;
    /// What the sums and the rest of the kernel leave of a thread's 255.
    static constexpr int kSpareRegisters = 176 - Traits::kValueWidth / 2;

   public:
    static constexpr int kBytes = PlainCache<false>::Stream<Traits>::kBytes;

    __forceinline__ Stream(const Block<Traits>& block, KeySteps steps, int warp)
        : keys_(block, block.args.k, block.args.key_groups, block.args.key_width, 0,
                SharedTiles<Traits>{warp * kBytes}.b0.data),
          values_(block, block.args.v, block.args.value_groups, block.args.value_width,
                  blockIdx.y * Traits::kValueWidth, SharedTiles<Traits>{warp * kBytes}.b1.data),
          steps_(steps) {}

    __forceinline__ void prefetch(int position) const {
      keys_.prefetch(position);
      values_.prefetch(position);
    }

    __forceinline__ void start() {
      cp_async_commit();
      if (steps_.first < steps_.end) {
        keys_.load_ahead(steps_.first, steps_.end);
        values_.load_ahead(steps_.first, steps_.end);
      }
      cp_async_wait<0>();
    }

    __forceinline__ auto keys() {
      const int lane = threadIdx.x % kWarp, later = steps_.first + 2 * steps_.stride + lane;
      if (lane < Traits::kStep && later < steps_.end) prefetch(later);
      return keys_.take(steps_);
    }
    __forceinline__ auto values() { return values_.take(steps_); }

    __forceinline__ void advance() {
      steps_.first += steps_.stride;
      __syncwarp();
    }

   private:
    PackedRows<Traits, KeyDecoder, Traits::kKeyWidth, kOfKeys <= kSpareRegisters> keys_;
    PackedRows<Traits, ValueDecoder, Traits::kValueWidth, kOfKeys + kOfValues <= kSpareRegisters>
        values_;
    KeySteps steps_;
  };
};

}  // namespace brazen::cuda
