#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <new>
#include <type_traits>
#include <utility>

namespace brazen {

/// A vector that keeps up to N elements inline, so that shapes and input lists cost no allocation.
template <class T, size_t N = 6>
class SmallVector {
 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() noexcept {}  // NOLINT(modernize-use-equals-default): `{}` must not zero the storage
  explicit SmallVector(size_t count, const T& value = T()) { resize(count, value); }
  SmallVector(std::initializer_list<T> values) { append(values.begin(), values.end()); }
  template <std::input_iterator It>
  SmallVector(It first, It last) {
    append(first, last);
  }
  SmallVector(const SmallVector& other) { copy(other); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      copy(other);
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      take(other);
    }
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }
  T& front() { return data_[0]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void reserve(size_t count) {
    if (count > capacity_) grow(count);
  }
  void push_back(T value) {
    if (size_ == capacity_) grow(2 * size_t{capacity_});
    new (static_cast<void*>(data_ + size_++)) T(std::move(value));
  }
  void pop_back() { data_[--size_].~T(); }
  void clear() {
    if constexpr (kIsPlain) size_ = 0;
    while (size_ > 0) pop_back();
  }
  void resize(size_t count, const T& value = T()) {
    while (size_ > count) pop_back();
    while (size_ < count) push_back(value);
  }
  /// Adds a range, which must not be part of this vector, at the end.
  template <class It>
  void append(It first, It last) {
    for (; first != last; ++first) push_back(static_cast<T>(*first));
  }
  T* insert(const T* position, T value) {
    const size_t at = position - data_;
    push_back(std::move(value));
    for (size_t i = size_ - 1; i > at; --i) std::swap(data_[i], data_[i - 1]);
    return data_ + at;
  }
  T* erase(const T* first, const T* last) {
    const size_t at = first - data_;
    const size_t count = last - first;
    if (count == 0) return data_ + at;
    for (size_t i = at; i + count < size_; ++i) data_[i] = std::move(data_[i + count]);
    for (size_t i = 0; i < count; ++i) pop_back();
    return data_ + at;
  }
  T* erase(const T* position) { return erase(position, position + 1); }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  T* inline_data() { return reinterpret_cast<T*>(storage_); }

  [[gnu::noinline]] void grow(size_t capacity) {
    T* larger = static_cast<T*>(::operator new(capacity * kItemBytes));
    const uint32_t count = size_;
    for (size_t i = 0; i < count; ++i) new (static_cast<void*>(larger + i)) T(std::move(data_[i]));
    release();
    data_ = larger;
    size_ = count;
    capacity_ = static_cast<uint32_t>(capacity);
  }

  void release() {
    clear();
    if (data_ != inline_data()) ::operator delete(static_cast<void*>(data_));
    data_ = inline_data();
    capacity_ = N;
  }

// Unused storage is copied along with the rest.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
  /// These two fill an empty vector.
  void copy(const SmallVector& other) {
    if constexpr (kIsPlain) {
      if (other.size_ <= N) {
        std::memcpy(static_cast<void*>(data_), other.data_, N * kItemBytes);
        size_ = other.size_;
        return;
      }
    }
    append(other.begin(), other.end());
  }
  void take(SmallVector& other) {
    if (other.data_ != other.inline_data()) {
      data_ = std::exchange(other.data_, other.inline_data());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, N);
    } else if constexpr (kIsPlain) {
      std::memcpy(storage_, other.storage_, sizeof(storage_));
      size_ = std::exchange(other.size_, 0);
    } else {
      for (T& value : other) new (static_cast<void*>(data_ + size_++)) T(std::move(value));
      other.clear();
    }
  }
#pragma GCC diagnostic pop

  static constexpr size_t kItemBytes = sizeof(T[1]);
  /// Such a vector is copied whole, used or not, which takes a few instructions and no loop.
  static constexpr bool kIsPlain = std::is_arithmetic_v<T> && N * kItemBytes <= 64;

  T* data_ = inline_data();
  uint32_t size_ = 0;
  uint32_t capacity_ = N;
  alignas(T) std::byte storage_[N * kItemBytes];
};

}  // namespace brazen
