#pragma once

// What the examples share: options, a clock, and a main that reports errors.

#include <unistd.h>

#include <charconv>
#include <chrono>
#include <cstdio>
#include <map>
#include <stdexcept>
#include <string>

#include "brazen/comm.h"

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Options {
 public:
  /// `letters` is as for getopt.
  Options(int argc, char** argv, const std::string& letters) {
    const std::string quiet = ":" + letters;
    for (int letter; (letter = getopt(argc, argv, quiet.c_str())) != -1;) {
      const std::string flag{'-', static_cast<char>(optopt)};
      if (letter == '?') throw UsageError("There is no option " + flag + ".");
      if (letter == ':') throw UsageError(flag + " needs a value.");
      values_[static_cast<char>(letter)] = optarg ? optarg : "";
    }
    if (optind < argc) throw UsageError("'" + std::string(argv[optind]) + "' is not an option.");
  }

  bool has(char letter) const { return values_.contains(letter); }

  std::string text(char letter, const std::string& otherwise = "") const {
    return has(letter) ? values_.at(letter) : otherwise;
  }

  uint64_t number(char letter, uint64_t otherwise, uint64_t least = 0,
                  uint64_t most = UINT64_MAX) const {
    if (!has(letter)) return otherwise;
    const std::string& digits = values_.at(letter);
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error == std::errc() && *end == '\0' && value >= least && value <= most) return value;
    throw UsageError(std::string{'-', letter} + " must be a whole number from " +
                     std::to_string(least) + " to " + std::to_string(most) + ", but is '" + digits +
                     "'.");
  }

 private:
  std::map<char, std::string> values_;
};

inline double seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline int run_example(int argc, char** argv, const std::string& letters, const char* usage,
                       void (*example)(const Options&)) {
  try {
    const Options options(argc, argv, letters + "h");
    if (options.has('h')) {
      std::printf("Usage: %s\n", usage);
    } else {
      example(options);
    }
    return 0;
  } catch (const UsageError& error) {
    std::fprintf(stderr, "%s\nUsage: %s\n", error.what(), usage);
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
