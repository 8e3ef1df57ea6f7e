#pragma once

// A `file` argument: a path, or a Python file object.

#include <optional>
#include <string>
#include <string_view>

#include "bind.h"
#include "brazen/io.h"

namespace brazen::python {

/// The path that a str or an os.PathLike names. Gives nothing for any other object.
std::optional<std::string> to_path(nb::handle object);

/// A file to load from. A file object is read from its current position on.
class InputArgument : Reader {
 public:
  InputArgument(std::string_view op, nb::handle file);

  InputFile get() { return path_ ? InputFile(*path_) : InputFile(static_cast<Reader&>(*this)); }
  /// The path, or the file object's name, if it has one.
  const std::optional<std::string>& name() const { return name_; }

 private:
  int64_t size() override;
  void read(int64_t offset, int64_t bytes, void* destination) override;

  std::string_view op_;
  std::optional<std::string> path_, name_;
  nb::object file_;
  int64_t start_ = 0;
};

/// A file to save to.
class OutputArgument : Writer {
 public:
  OutputArgument(std::string_view op, nb::handle file);

  OutputFile get() { return path_ ? OutputFile(*path_) : OutputFile(static_cast<Writer&>(*this)); }

 private:
  void write(const void* data, int64_t bytes) override;

  std::string_view op_;
  std::optional<std::string> path_;
  nb::handle file_;
};

}  // namespace brazen::python
