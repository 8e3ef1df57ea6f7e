#pragma once

#include <string>
#include <vector>

#include "brazen/io.h"
#include "transforms/callable.h"

namespace brazen {

/// What a file of exported functions holds.
struct FunctionFile {
  struct Graph {
    std::vector<std::string> keywords;  ///< Sorted. They name the last inputs.
    std::vector<Spec> inputs;
    bool wanted_shapeless;
    bool serves_any_shape;
    Tape tape;
    /// For each stream and lengths that it has been called with.
    std::shared_ptr<Callables> callables = std::make_shared<Callables>();
  };

  std::string metadata;
  std::vector<Graph> graphs;
};

void write_function_file(const std::string& path, const FunctionFile& file);
FunctionFile read_function_file(const InputFile& file);

}  // namespace brazen
