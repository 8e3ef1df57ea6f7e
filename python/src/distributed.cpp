// The `distributed` submodule.

#include "brazen/distributed.h"

#include <algorithm>

#include "bind.h"

namespace brazen::python {
namespace {

using distributed::Group;

constexpr std::string_view kBackends[] = {"any", "mpi", "nccl", "ring", "jaccl"};

bool is_backend(std::string_view name) { return std::ranges::count(kBackends, name) > 0; }

/// jaccl's ranks meet at their coordinator, so they need no other channel.
Group init(bool strict, const std::string& backend, nb::handle /*all_gather_factory*/) {
  if (!is_backend(backend)) {
    throw std::invalid_argument(
        "[distributed.init] The back end is 'any', 'mpi', 'nccl', 'ring' or 'jaccl', not '" +
        backend + "'.");
  }
  return distributed::init(strict, backend);
}

void bind_group(nb::module_& module) {
  nb::class_<Group>(module, "Group", "Processes that take part in collectives together.")
      .def("rank", &Group::rank, "This process's number in the group.")
      .def("size", &Group::size, "The number of processes.")
      .def("split", distributed::split, "color"_a, "key"_a = -1,
           "The subgroup of the members that give the same color, in order of key.")
      // Sharded layers hold their group.
      .def("__deepcopy__", [](const Group& self, nb::handle /*memo*/) { return self; });
}

void bind_distributed(nb::module_& core) {
  nb::module_ module = submodule(core, "distributed");
  module.doc() = "Collectives and messages among the processes of a job.";
  bind_group(module);
  module.def(
      "is_available",
      [](const std::string& backend) { return is_backend(backend) && comm::is_available(backend); },
      "backend"_a = "any", "Whether a back end's libraries are installed.");
  module.def("init", init, "strict"_a = false, "backend"_a = "any", nb::kw_only(),
             "all_gather_factory"_a = nb::none(), "The group of all processes.");

  const auto group = "group"_a = nb::none();
  const auto def_collective = [&](const char* name, auto* function, const char* doc) {
    def_op(module, name, function, doc, "x"_a, nb::kw_only(), group);
  };
  def_collective("all_sum", distributed::all_sum, "The sum of `x` over the group.");
  def_collective("all_max", distributed::all_max, "The maximum of `x` over the group.");
  def_collective("all_min", distributed::all_min, "The minimum of `x` over the group.");
  def_collective("all_gather", distributed::all_gather,
                 "Every member's `x`, joined along the first axis.");
  def_collective("sum_scatter", distributed::sum_scatter,
                 "This member's share, along the first axis, of the sum of `x` over the group.");
  def_op(module, "send", distributed::send, "`x`, whose evaluation sends it to another member.",
         "x"_a, "dst"_a, nb::kw_only(), group);
  def_op(module, "recv_like", distributed::recv_like,
         "Receive an array like `x` from another member.", "x"_a, "src"_a, nb::kw_only(), group);
  def_op(module, "recv", distributed::recv, "Receive an array from another member.", "shape"_a,
         "dtype"_a, "src"_a, nb::kw_only(), group);
}

const Bindings kDistributed(bind_distributed);

}  // namespace
}  // namespace brazen::python
