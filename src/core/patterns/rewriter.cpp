#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

#include "core/patterns/patterns.h"

namespace brazen {
namespace {

auto& supports_table() {
  static auto& table = *new std::map<std::pair<const Op*, DeviceType>, RegisterSupport::Supports>;
  return table;
}

template <class List>
bool contains(const List& list, int32_t vertex) {
  return std::ranges::find(list, vertex) != list.end();
}

/// Whether a group lists all that it reads and all that it must store.
bool is_whole(const Rewriter& graph, const Group& group) {
  const auto is_at_hand = [&](int32_t input) {
    return group.has(input) || std::ranges::count(group.operands, input, &Step::Operand::slot) == 1;
  };
  return std::ranges::all_of(group.members, [&](int32_t member) {
    return graph.is_free(member) && graph.dag[member].device == graph.dag[group.root()].device &&
           std::ranges::all_of(graph.dag.inputs(member), is_at_hand) &&
           (contains(group.results, member) || !group.escapes(member));
  });
}

}  // namespace

RegisterSupport::RegisterSupport(const Op& op, DeviceType device, Supports supports) noexcept {
  supports_table()[{&op, device}] = supports;
}

Rewriter::Rewriter(const Dag& graph, const Bindings& bound, std::vector<Guard>& guards)
    : dag(graph),
      bound_(bound),
      guards_(guards),
      users_start_(graph.size() + 1),
      is_free_(graph.size()),
      times_(graph.size(), -1) {
  // A call whose caller dropped a result leaves vertices that nothing needs.
  for (int32_t vertex = dag.size(); vertex-- > 0;) {
    if (dag[vertex].op == nullptr || (!dag[vertex].is_held && users_start_[vertex] == 0)) continue;
    is_free_[vertex] = 1;
    times_[vertex] = vertex;
    for (const int32_t input : dag.inputs(vertex)) ++users_start_[input];
  }
  std::partial_sum(users_start_.begin(), users_start_.end(), users_start_.begin());
  users_.resize(users_start_.back());
  for (int32_t vertex = dag.size(); vertex-- > 0;) {
    if (!is_free(vertex)) continue;
    for (const int32_t input : dag.inputs(vertex)) users_[--users_start_[input]] = vertex;
  }
}

int64_t Rewriter::observe(std::function<int64_t(const Bindings&)> question) const {
  const int64_t answer = question(bound_);
  guards_.push_back({std::move(question), answer});
  return answer;
}

/// Each step comes after its operands and before its users, whichever of them was placed first.
std::optional<double> Rewriter::time_for(const Group& group) const {
  double ready = -1, needed = std::numeric_limits<double>::infinity();
  for (const Step::Operand& operand : group.operands) ready = std::max(ready, times_[operand.slot]);
  for (const int32_t result : group.results) {
    for (const int32_t user : users(result)) {
      if (!group.has(user)) needed = std::min(needed, times_[user]);
    }
  }
  const double time =
      group.root() < needed ? group.root() : (std::max(ready, needed - 1) + needed) / 2;
  return ready < time && time < needed ? std::optional(time) : std::nullopt;
}

bool Rewriter::accepts(const Op& op, const Group& group) const {
  if (!is_whole(*this, group) || !time_for(group)) return false;
  const auto found = supports_table().find({&op, dag[group.root()].device});
  if (found == supports_table().end()) return true;
  return holds([supports = found->second, step = group.step(op)](const Bindings& bound) {
    return supports(step, bound);
  });
}

double Rewriter::take(const Group& group) {
  const double time = time_for(group).value_or(group.root());
  for (const int32_t member : group.members) {
    is_free_[member] = 0;
    times_[member] = time;
  }
  return time;
}

Group::Role Group::role_of(int32_t vertex) const {
  if (!graph_->is_free(vertex)) return Role::none;
  Role role = graph_->dag[vertex].is_held ? Role::result : Role::internal;
  for (const int32_t user : graph_->users(vertex)) {
    if (has(user)) continue;
    if (graph_->time_of(user) <= root()) return Role::none;
    role = Role::result;
  }
  return role;
}

void Group::add(int32_t vertex, Role role) {
  if (!has(vertex)) members.push_back(vertex);
  if (role == Role::result && !contains(results, vertex)) results.push_back(vertex);
}

bool Group::has(int32_t vertex) const { return contains(members, vertex); }

bool Group::escapes(int32_t member) const {
  return graph_->dag[member].is_held ||
         !std::ranges::all_of(graph_->users(member), [&](int32_t user) { return has(user); });
}

int Group::operand(int32_t vertex) {
  const auto index = std::ranges::find(operands, vertex, &Step::Operand::slot) - operands.begin();
  if (index == std::ssize(operands)) operands.push_back({vertex, 0});
  return static_cast<int>(index);
}

Step Group::step(const Op& op) const {
  return {&op, graph_->dag[root()].device, operands, results, nullptr, plan};
}

}  // namespace brazen
