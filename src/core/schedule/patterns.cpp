#include "core/schedule/patterns.h"

#include <algorithm>
#include <numeric>

#include "core/ops/graph.h"

namespace brazen {

std::span<const Pattern> patterns() {
  static constexpr Pattern kPatterns[] = {
      {op::kElementwise, match_elementwise},
  };
  return kPatterns;
}

Rewriter::Rewriter(const Dag& graph)
    : dag(graph), users_start_(graph.size() + 1), is_free_(graph.size()) {
  // A call whose caller dropped a result leaves vertices that nothing needs.
  for (int32_t vertex = dag.size(); vertex-- > 0;) {
    if (dag[vertex].op == nullptr || (!dag[vertex].is_held && users_start_[vertex] == 0)) continue;
    is_free_[vertex] = 1;
    for (const int32_t input : dag.inputs(vertex)) ++users_start_[input];
  }
  std::partial_sum(users_start_.begin(), users_start_.end(), users_start_.begin());
  users_.resize(users_start_.back());
  for (int32_t vertex = dag.size(); vertex-- > 0;) {
    if (!is_free(vertex)) continue;
    for (const int32_t input : dag.inputs(vertex)) users_[--users_start_[input]] = vertex;
  }
}

Group::Role Group::role_of(int32_t vertex) const {
  if (!graph_.is_free(vertex)) return Role::none;
  for (const int32_t user : graph_.users(vertex)) {
    if (!has(user)) return user > members[0] ? Role::result : Role::none;
  }
  return graph_.dag[vertex].is_held ? Role::result : Role::internal;
}

void Group::add(int32_t vertex, Role role) {
  members.push_back(vertex);
  if (role == Role::result) results.push_back(vertex);
}

bool Group::has(int32_t vertex) const {
  return std::ranges::find(members, vertex) != members.end();
}

}  // namespace brazen
