#pragma once

// Saving a function's graph, to run it later without its code. docs/transforms.md gives the format.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "brazen/array.h"
#include "brazen/io.h"

namespace brazen {

using KeywordFunction = std::function<Arrays(const Arrays& args, const NamedArrays& kwargs)>;

struct FunctionFile;

/// Saves one graph of a function for each kind of arguments that it is shown. The graphs share
/// their constants.
class FunctionExporter {
 public:
  FunctionExporter(std::string path, KeywordFunction function, bool shapeless = false,
                   std::string metadata = {});

  /// Traces the function on arguments like these. The file is whole when this returns.
  void operator()(const Arrays& args, const NamedArrays& kwargs = {});
  /// Lets go of the function and its constants.
  void close();

 private:
  std::string path_;
  KeywordFunction function_;
  bool shapeless_;
  std::shared_ptr<FunctionFile> file_;
};

/// Saves the graph that `function` builds for arguments like these.
void export_function(const std::string& path, const KeywordFunction& function, const Arrays& args,
                     const NamedArrays& kwargs = {}, bool shapeless = false,
                     const std::string& metadata = {});

class ImportedFunction {
 public:
  /// Runs the graph that was exported for arguments like these.
  Arrays operator()(const Arrays& args, const NamedArrays& kwargs = {}) const;
  const std::string& metadata() const;

 private:
  friend ImportedFunction import_function(const InputFile& file);
  std::shared_ptr<const FunctionFile> file_;
};

/// Damage is detected, but a function file is a program: import only those that you would run.
ImportedFunction import_function(const InputFile& file);

/// A function's graph as plain data, for converters.
struct GraphListing {
  struct Value {
    std::string name;
    Shape shape;
    Dtype dtype;
  };
  struct Step {
    std::string op;
    std::vector<Value> inputs, outputs;
    std::vector<int64_t> parameters;
  };

  std::vector<Value> inputs;  ///< The positional ones, and then the named ones in order.
  std::vector<Value> outputs;
  NamedArrays constants;
  std::vector<Step> steps;
};
GraphListing list_function(const KeywordFunction& function, const Arrays& args,
                           const NamedArrays& kwargs = {});

/// Writes, for Graphviz, what is still to be computed for `outputs` and `named`.
void export_to_dot(const OutputFile& file, const Arrays& outputs, const NamedArrays& named = {});

}  // namespace brazen
