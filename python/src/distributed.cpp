// The `distributed` submodule, for a single process: the only group has one member.

#include <algorithm>
#include <stdexcept>

#include "bind.h"

namespace brazen::python {
namespace {

struct Group {};
using OptionalGroup = const std::optional<Group>&;

constexpr std::string_view kBackends[] = {"any", "mpi", "nccl", "ring", "jaccl"};

Group init(bool strict, const std::string& backend, nb::handle /*all_gather_factory*/) {
  if (std::ranges::count(kBackends, backend) == 0) {
    throw std::invalid_argument(
        "[distributed.init] The back end is 'any', 'mpi', 'nccl', 'ring' or 'jaccl', not '" +
        backend + "'.");
  }
  if (strict || backend != "any") {
    throw std::runtime_error("[distributed.init] Cannot start back end '" + backend +
                             "': this build runs in one process only. Call init() with no "
                             "arguments for a group of one.");
  }
  return {};
}

array alone(const array& x, OptionalGroup /*group*/) { return x; }

[[noreturn]] array no_peer(const char* op, int rank) {
  throw std::invalid_argument(std::string("[") + op + "] Cannot exchange data with rank " +
                              std::to_string(rank) + " in a group of one.");
}

constexpr std::pair<const char*, const char*> kCollectives[] = {
    {"all_sum", "The sum of `x` over the group."},
    {"all_max", "The maximum of `x` over the group."},
    {"all_min", "The minimum of `x` over the group."},
    {"all_gather", "Every member's `x`, joined along the first axis."},
    {"sum_scatter", "This member's share, along the first axis, of the sum of `x` over the group."},
};

void bind_distributed(nb::module_& core) {
  nb::module_ distributed = submodule(core, "distributed");
  nb::class_<Group>(distributed, "Group", "Processes that take part in collectives together.")
      .def(
          "rank", [](const Group& /*self*/) { return 0; }, "This process's number in the group.")
      .def(
          "size", [](const Group& /*self*/) { return 1; }, "The number of processes.")
      .def(
          "split",
          [](const Group& /*self*/, int /*color*/, int /*key*/) -> Group {
            throw std::runtime_error("[Group.split] Cannot split a group of one.");
          },
          "color"_a, "key"_a = -1, "The subgroup of the members that give the same color.");

  distributed.def(
      "is_available", [](const std::string& /*backend*/) { return false; }, "backend"_a = "any",
      "Whether a back end can connect several processes.");
  distributed.def("init", init, "strict"_a = false, "backend"_a = "any", nb::kw_only(),
                  "all_gather_factory"_a = nb::none(), "The group of all processes.");

  const auto group = "group"_a = nb::none();
  for (const auto& [name, doc] : kCollectives) {
    def_op(distributed, name, alone, doc, "x"_a, nb::kw_only(), group);
  }
  def_op(
      distributed, "send",
      +[](const array&, int dst, OptionalGroup) { return no_peer("send", dst); },
      "Send `x` to another member.", "x"_a, "dst"_a, nb::kw_only(), group);
  def_op(
      distributed, "recv_like",
      +[](const array&, int src, OptionalGroup) { return no_peer("recv_like", src); },
      "Receive an array like `x` from another member.", "x"_a, "src"_a, nb::kw_only(), group);
  def_op(
      distributed, "recv",
      +[](const Shape&, Dtype, int src, OptionalGroup) { return no_peer("recv", src); },
      "Receive an array from another member.", "shape"_a, "dtype"_a, "src"_a, nb::kw_only(), group);
}

const Bindings kDistributed(bind_distributed);

}  // namespace
}  // namespace brazen::python
