#pragma once

// How the "attention input" rewrite sees one branch.

#include "core/ops/shape.h"
#include "core/patterns/attention_input.h"

namespace brazen::attention_input {

/// A branch as vertices, before it has joined a group.
struct Chain {
  int32_t slice = -1, write = -1, rope = -1, scale = -1, norm = -1;
  SmallVector<int32_t, 3> page_writes;  ///< In the order of Branch::pools.
  int32_t paged_rows = -1;          ///< What those write, before it is quantized, or the queries.
  SmallVector<int32_t, 8> members;  ///< From the last to the first.
  size_t first_view = 0;            ///< Members before this one come after any RoPE.
  int32_t source = -1;
  int32_t factor = -1;
  size_t whole_rows = 0;  ///< How many of the members come at or after the first that computes.
};

inline bool is_plain_view(const Op* op) {
  return op == &op::kReshape || op == &op::kTranspose || op == &op::kSlice;
}

/// Whether a vertex may be a member that is never stored.
inline bool has_one_reader(const Rewriter& graph, int32_t vertex) {
  return graph.is_free(vertex) && !graph.dag[vertex].is_held && graph.users(vertex).size() == 1;
}

/// Whether a vertex writes to a pool that nothing else reads.
bool is_page_write(const Rewriter& graph, int32_t vertex);
/// Starts a chain with such a write, and all that lies between RoPE and the pools. Gives the vertex
/// at which it goes on, which is `paged_rows` unless that is RoPE that may join.
int32_t take_page_writes(const Rewriter& graph, int32_t write, Chain& chain);
/// Whether a vertex is a view that only paged attention reads, as its queries.
bool is_paged_query(const Rewriter& graph, int32_t vertex);
/// As `take_page_writes`. Left apart, such views would need RoPE's result before the keys exist.
int32_t take_paged_query(const Rewriter& graph, int32_t view, Chain& chain);

}  // namespace brazen::attention_input
