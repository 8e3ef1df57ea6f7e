#pragma once

// The timeline that BRAZEN_TRACE asks for, in the JSON that Perfetto and chrome://tracing open.

#include <cstdint>
#include <string>
#include <string_view>

namespace brazen::timeline {

bool is_on();

/// Nanoseconds on the clock that events use.
int64_t now();

/// The track of the accelerator's own work. Any other is a thread's.
inline constexpr int kGpuTrack = 0;
inline constexpr int kThisThread = -1;

/// Creates the file if this is the first call, and throws std::runtime_error if it cannot.
void open();
/// Any thread may call it, after `open`.
void record(std::string_view name, std::string_view detail, int64_t begin, int64_t end,
            int track = kThisThread);

/// Records its own lifetime, if the timeline is on.
class Span {
 public:
  /// `name` must outlive it. `describe` gives the detail, and runs only if that is needed.
  template <class Describe>
  Span(std::string_view name, const Describe& describe) {
    if (!is_on()) return;
    open();
    name_ = name;
    detail_ = describe();
    begin_ = now();
  }
  explicit Span(std::string_view name) : Span(name, [] { return ""; }) {}
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() {
    if (!name_.empty()) record(name_, detail_, begin_, now());
  }

 private:
  std::string_view name_;
  std::string detail_;
  int64_t begin_ = 0;
};

}  // namespace brazen::timeline
