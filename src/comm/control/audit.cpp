#include "comm/control/audit.h"

#include <bit>

#include "comm/bootstrap/handshake.h"
#include "comm/error.h"

namespace brazen::comm {
namespace {

/// A count is reported if it has no more significant bits than this. That is each of the first 64
/// calls, and then 32 for every doubling.
constexpr int kReportedBits = 6;

}  // namespace

std::optional<Audit::Report> Audit::add(int rank, const Call& call) {
  const bool receives = call.kind == Kind::recv;
  const int from = call.is_collective() ? -1 : receives ? call.peer : rank;
  const int to = call.is_collective() ? -1 : receives ? rank : call.peer;
  Report& report = own_.try_emplace({from, to}, Report{from, to}).first->second;
  const Call shared = receives ? call.counterpart(rank) : call;
  report.hash = keyed_hash({report.hash, 0}, &shared, sizeof shared);
  report.last = call;
  ++report.count;
  if (report.count >> std::countr_zero(report.count) >> kReportedBits != 0) return std::nullopt;
  return report;
}

std::vector<Audit::Report> Audit::reports() const {
  std::vector<Report> all;
  all.reserve(own_.size());
  for (const auto& [sequence, report] : own_) all.push_back(report);
  return all;
}

void Audit::compare(int job_rank, const Report& report) {
  const auto& [first_rank, first] =
      received_.try_emplace({report.from, report.to, report.count}, job_rank, report).first->second;
  if (first.hash == report.hash || !disagreement_.empty()) return;
  disagreement_ =
      cat("The ranks disagree, so results may be wrong: by their call number ", report.count,
          ", rank ", first_rank, " and rank ", job_rank, " had made different calls. That one was ",
          describe(first.last), " and ", describe(report.last), ".");
}

}  // namespace brazen::comm
