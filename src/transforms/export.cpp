#include "brazen/export.h"

#include <algorithm>

#include "transforms/function_file.h"
#include "transforms/staged.h"

namespace brazen {
namespace {

using Graph = FunctionFile::Graph;

/// A call's arguments as one list, with the named ones last.
struct Arguments {
  Arguments(Arrays args, const NamedArrays& kwargs) : all(std::move(args)) {
    for (const auto& [keyword, value] : kwargs) {
      keywords.push_back(keyword);
      all.push_back(value);
    }
  }

  bool suit(const Graph& graph, bool any_lengths) const {
    return keywords == graph.keywords &&
           std::ranges::equal(all, graph.inputs, [&](const array& a, const Spec& spec) {
             return a.dtype() == spec.dtype && a.ndim() == std::ssize(spec.shape) &&
                    (any_lengths || a.shape() == spec.shape);
           });
  }

  Arrays all;
  std::vector<std::string> keywords;
};

std::string signature_of(const std::vector<Spec>& inputs,
                         const std::vector<std::string>& keywords) {
  std::string text;
  const size_t positional = inputs.size() - keywords.size();
  for (size_t i = 0; i < inputs.size(); ++i) {
    text += cat(i > 0 ? ", " : "", i < positional ? "" : keywords[i - positional] + "=",
                inputs[i].dtype, " ", inputs[i].shape);
  }
  return "[" + text + "]";
}

bool has_payload(const Tape::Instruction& instruction) {
  return instruction.params.payload != nullptr;
}

/// Replays a tape, with each op that a file cannot hold replaced by its composite.
Arrays replay_as_plain_ops(const Tape& tape, const Arrays& inputs) {
  std::vector<OptionalArray> values = tape.initial_values(inputs);
  for (const Tape::Instruction& instruction : tape.code) {
    const auto operands = pick<Arrays>(values, instruction.operands);
    apply(instruction, {operands.begin(), operands.end()}, values);
    if (!has_payload(instruction)) continue;
    const Op& op = *instruction.op;
    if (op.rules->composite == nullptr) fail("export_function", op.name, " cannot be exported.");
    const auto results =
        std::span(values).subspan(instruction.first_result, instruction.results.size());
    Arrays outputs;
    for (const OptionalArray& result : results) outputs.push_back(*result);
    std::ranges::move(op.rules->composite({op, instruction.params, operands, outputs}, operands),
                      results.begin());
  }
  return pick<Arrays>(values, tape.outputs);
}

Graph trace_graph(const KeywordFunction& function, const Arguments& arguments, bool shapeless) {
  Staged staged = stage(
      [&](const Arrays& inputs) {
        const auto first_named = inputs.end() - std::ssize(arguments.keywords);
        NamedArrays kwargs;
        for (const std::string& keyword : arguments.keywords)
          kwargs.emplace(keyword, first_named[std::ssize(kwargs)]);
        return function({inputs.begin(), first_named}, kwargs);
      },
      arguments.all);
  const bool serves_any_shape = shapeless && staged.serves_any_shape;
  while (std::ranges::any_of(staged.tape.code, has_payload)) {
    staged = stage([&](const Arrays& inputs) { return replay_as_plain_ops(staged.tape, inputs); },
                   arguments.all);
  }
  return {arguments.keywords, specs_of(arguments.all), shapeless, serves_any_shape,
          std::move(staged.tape)};
}

/// On the current stream, whatever the function used when it was exported.
Arrays run(const Graph& graph, const Arrays& inputs) {
  std::string key;
  append_number(key, current_stream().index);
  const bool is_traced = is_any_trace_open();
  if (!is_traced) {
    append_lengths(key, inputs);
    if (const auto known = graph.callables->find(key)) return (*known)(inputs);
  }
  Tape tape = graph.tape;
  for (Tape::Instruction& instruction : tape.code) instruction.stream = current_stream();
  if (is_traced) return tape.replay(inputs);
  return (*graph.callables->store(key, Callable(tape.with_shapes(specs_of(inputs)), inputs)))(
      inputs);
}

}  // namespace

FunctionExporter::FunctionExporter(std::string path, KeywordFunction function, bool shapeless,
                                   std::string metadata)
    : path_(std::move(path)),
      function_(std::move(function)),
      shapeless_(shapeless),
      file_(std::make_shared<FunctionFile>(FunctionFile{std::move(metadata), {}})) {}

void FunctionExporter::operator()(const Arrays& args, const NamedArrays& kwargs) {
  if (!file_) fail<std::runtime_error>("export_function", "The exporter is closed.");
  const Arguments arguments(args, kwargs);
  for (const Graph& graph : file_->graphs) {
    if (!arguments.suit(graph, graph.serves_any_shape)) continue;
    fail<std::runtime_error>("export_function", "The function was exported for ",
                             signature_of(graph.inputs, graph.keywords), " already.");
  }
  FunctionFile extended = *file_;
  extended.graphs.push_back(trace_graph(function_, arguments, shapeless_));
  write_function_file(path_, extended);
  file_ = std::make_shared<FunctionFile>(std::move(extended));
}

void FunctionExporter::close() {
  file_.reset();
  function_ = nullptr;
}

void export_function(const std::string& path, const KeywordFunction& function, const Arrays& args,
                     const NamedArrays& kwargs, bool shapeless, const std::string& metadata) {
  FunctionExporter(path, function, shapeless, metadata)(args, kwargs);
}

Arrays ImportedFunction::operator()(const Arrays& args, const NamedArrays& kwargs) const {
  const Arguments arguments(args, kwargs);
  std::string choices;
  for (const Graph& graph : file_->graphs) {
    if (arguments.suit(graph, graph.serves_any_shape)) return run(graph, arguments.all);
    choices += "\n  " + signature_of(graph.inputs, graph.keywords);
    if (graph.wanted_shapeless && !graph.serves_any_shape) {
      choices +=
          ", for these lengths only: the function read a shape, or used an op that fixes one";
    }
  }
  fail("import_function", "No graph takes ",
       signature_of(specs_of(arguments.all), arguments.keywords),
       ". The file has graphs for:", choices);
}

const std::string& ImportedFunction::metadata() const { return file_->metadata; }

ImportedFunction import_function(const InputFile& file) {
  ImportedFunction function;
  function.file_ = std::make_shared<FunctionFile>(read_function_file(file));
  return function;
}

GraphListing list_function(const KeywordFunction& function, const Arrays& args,
                           const NamedArrays& kwargs) {
  const Graph graph = trace_graph(function, Arguments(args, kwargs), false);
  const Tape& tape = graph.tape;
  std::vector<GraphListing::Value> values(tape.value_count);
  const auto define = [&](int64_t number, const Spec& spec) {
    return values[number] = {cat("v", number), spec.shape, spec.dtype};
  };

  GraphListing listing;
  for (const Spec& spec : graph.inputs)
    listing.inputs.push_back(define(std::ssize(listing.inputs), spec));
  for (const auto& [number, value] : tape.constants) {
    listing.constants.emplace(define(number, {value.shape(), value.dtype()}).name, value);
  }
  for (const Tape::Instruction& instruction : tape.code) {
    GraphListing::Step& step = listing.steps.emplace_back();
    step.op = label_of(*instruction.op, instruction.params);
    step.parameters.assign(instruction.params.words.begin(), instruction.params.words.end());
    for (const int32_t operand : instruction.operands) step.inputs.push_back(values[operand]);
    for (const Spec& spec : instruction.results) {
      step.outputs.push_back(define(instruction.first_result + std::ssize(step.outputs), spec));
    }
  }
  for (const int32_t output : tape.outputs) listing.outputs.push_back(values[output]);
  return listing;
}

}  // namespace brazen
