#pragma once

// Attention on a quantized cache. A lane loads chunks of codes into registers a step ahead, and
// decodes them into a tile, so each value is rounded once to the queries' dtype.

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

/// kWidth columns of one head's packed rows, which the traits' threads decode together. Without
/// kAhead, they are loaded only when they are due.
template <class Traits, class D, int kWidth, bool kAhead>
class PackedRows {
  using T = typename Traits::Element;
  static constexpr int kStep = Traits::kStep, kThreads = Traits::kThreads;
  static constexpr int kChunks = kWidth / kChunk, kPack = kPackLength<T>;
  /// The lanes that lie side by side on a row.
  static constexpr int kAcross = kChunks % 4 == 0 ? 4 : 2 - kChunks % 2;
  static constexpr int kEach = (kStep * kChunks + kThreads - 1) / kThreads;
  static constexpr bool kHasSpare = kStep * kChunks % kThreads != 0;

 public:
  __forceinline__ PackedRows(const Block<Traits>& block, const HeadTensor& codes,
                             const GroupScales& groups, int width, int first_column)
      : codes_(block.template locate<uint8_t>(codes)),
        scales_(block.template locate<uint8_t>(groups.scales)),
        biases_(block.template locate<uint8_t>(groups.biases)),
        first_chunk_(first_column / kChunk),
        last_chunk_(width / kChunk - 1) {}

  __forceinline__ void prefetch(int position) const {
    const Packed row = row_at(position);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 128 / D::kChunkBytes)
      prefetch_line(row.codes + in_row(chunk) * D::kChunkBytes);
    prefetch_line(row.scales);
    prefetch_line(row.biases);
  }

  /// Starts to load the step at `first`, which the next `load` must ask for.
  __forceinline__ void expect(int first, int end) {
#pragma unroll
    for (int i = 0; i < (kAhead ? kEach : 0); ++i) held_[i] = fetch(i, first, end);
  }

  /// Decodes the step at `first` into a tile, and expects the one that is `stride` further on.
  __forceinline__ void load(auto tile, int first, int end, int stride = kStep) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const Place at = place(i);
      if (kHasSpare && at.chunk >= kChunks) continue;
      store(kAhead ? held_[i] : fetch(i, first, end), tile.data,
            tile.offset(at.row, at.chunk * kChunk / kPack));
    }
    expect(first + stride, end);
  }

 private:
  struct Place {
    int row, chunk;
  };
  static Place place(int i) {
    const unsigned number = i * kThreads + threadIdx.x % kThreads, run = number / kAcross;
    return {static_cast<int>(run % kStep),
            static_cast<int>(run / kStep * kAcross + number % kAcross)};
  }

  Packed row_at(int position) const {
    return {codes_[position], scales_[position], biases_[position]};
  }
  /// The last chunk and the last row stand for any after them, whose products are not kept.
  unsigned in_row(int chunk) const {
    constexpr bool kMayPass = kWidth == kMaxSliceWidth || kHasSpare || Traits::kKind == kWgmma;
    return kMayPass ? min(first_chunk_ + chunk, last_chunk_) : chunk;
  }
  __forceinline__ D fetch(int i, int first, int end) const {
    const Place at = place(i);
    return D::fetch(row_at(min(first + at.row, end - 1)), in_row(at.chunk));
  }

  static __forceinline__ void store(const D& chunk, char* tile, int offset) {
    const DecodedChunk<D> decoded(chunk);
#pragma unroll
    for (int at = 0; at < kChunk; at += kPack) {
      // A swizzle only permutes the four packs of a chunk.
      const int bytes = at * sizeof(T);
      char* const to = Traits::kKind == kWgmma ? tile + (offset ^ bytes) : tile + offset + bytes;
      if constexpr (Traits::kKind == kSimt) {
        const auto values = make_pack<kPack>([&](int i) { return decoded.value(D::slot(at + i)); });
        store_pack(reinterpret_cast<T*>(to), narrow_pack<T>(values));
      } else {
        store_pack(reinterpret_cast<uint32_t*>(to), make_pack<4>([&](int i) {
                     const int low = D::slot(at + 2 * i), high = D::slot(at + 2 * i + 1);
                     const uint32_t pair = decoded.template pair<T>(low / 2);
                     if (low % 2 == 0 && high == low + 1) return pair;
                     return prmt(pair, decoded.template pair<T>(high / 2),
                                 0x5410 + low % 2 * 0x22 + high % 2 * 0x2200);
                   }));
      }
    }
  }

  const typename Block<Traits>::template Located<uint8_t> codes_, scales_, biases_;
  const int first_chunk_, last_chunk_;
  D held_[kEach];
};

/// See cache_stream.cuh.
template <class KeyDecoder, class ValueDecoder>
struct PackedCache {
  template <class Traits>
  struct Readers {
    template <class D, int kWidth>
    static constexpr int kHeldRegisters =
        Traits::kStep * kWidth / kChunk * (D::kBits + 2) / Traits::kThreads;
    static constexpr int kOfKeys = kHeldRegisters<KeyDecoder, Traits::kKeyWidth>;
    static constexpr int kOfValues = kHeldRegisters<ValueDecoder, Traits::kValueWidth>;
    /// What the sums, the scores of a long step and the rest leave of a thread's 255.
    static constexpr int kSpare =
        176 - Traits::kValueWidth / 2 - (Traits::kStep > kWarpRows ? Traits::kStep : 0);
    using Keys = PackedRows<Traits, KeyDecoder, Traits::kKeyWidth, kOfKeys <= kSpare>;
    using Values =
        PackedRows<Traits, ValueDecoder, Traits::kValueWidth, kOfKeys + kOfValues <= kSpare>;
  };

  template <class Traits>
  static __forceinline__ typename Readers<Traits>::Keys keys(const Block<Traits>& block) {
    return {block, block.args.k, block.args.key_groups, block.args.key_width, 0};
  }
  template <class Traits>
  static __forceinline__ typename Readers<Traits>::Values values(const Block<Traits>& block,
                                                                 int column) {
    return {block, block.args.v, block.args.value_groups, block.args.value_width, column};
  }

  /// Each tile lies where a plain cache has its two stages.
  template <class Traits>
  class Stream {
   public:
    static constexpr int kBytes = PlainCache<false>::Stream<Traits>::kBytes;

    __forceinline__ Stream(const Block<Traits>& block, KeySteps steps, int warp)
        : tiles_{warp * kBytes},
          keys_(PackedCache::keys(block)),
          values_(PackedCache::values(block, blockIdx.y * Traits::kValueWidth)),
          steps_(steps) {}

    __forceinline__ void prefetch(int position) const {
      keys_.prefetch(position);
      values_.prefetch(position);
    }

    __forceinline__ void start() {
      cp_async_commit();
      if (steps_.first < steps_.end) {
        keys_.expect(steps_.first, steps_.end);
        values_.expect(steps_.first, steps_.end);
      }
      cp_async_wait<0>();
    }

    __forceinline__ auto keys() {
      const int lane = threadIdx.x % kWarp, later = steps_.first + 2 * steps_.stride + lane;
      if (lane < Traits::kStep && later < steps_.end) prefetch(later);
      return take<Traits::kKeyWidth>(keys_, tiles_.b0.data);
    }
    __forceinline__ auto values() { return take<Traits::kValueWidth>(values_, tiles_.b1.data); }

    __forceinline__ void advance() {
      steps_.first += steps_.stride;
      __syncwarp();
    }

   private:
    template <int kWidth>
    __forceinline__ auto take(auto& rows, char* memory) const {
      const DecodedTile<typename Traits::Element, Traits::kKind, Traits::kStep, kWidth> tile{
          {memory}};
      rows.load(tile, steps_.first, steps_.end, steps_.stride);
      __syncwarp();
      return tile;
    }

    const SharedTiles<Traits> tiles_;
    typename Readers<Traits>::Keys keys_;
    typename Readers<Traits>::Values values_;
    KeySteps steps_;
  };
};

}  // namespace brazen::cuda
