#pragma once

// Finds ranks that disagree on their calls, for a back end that does not compare them as it goes.
// Each rank keeps a hash of its calls, and tells the others at the same counts: at each of the
// first calls, then ever more rarely, and at its end. So no call waits, and few send anything.

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "comm/call.h"

namespace brazen::comm {

class Audit {
 public:
  /// What a rank tells the others about its first `count` calls of one sequence.
  struct Report {
    int32_t from, to;  ///< The sends between two members, or with -1 the collectives.
    uint64_t count = 0, hash = 0;
    Call last;
  };

  /// Adds a call of member `rank`, and gives a report if one is due.
  std::optional<Report> add(int rank, const Call& call);
  /// The present state of each sequence.
  std::vector<Report> reports() const;

  /// Takes any rank's report, this one's too.
  void compare(int job_rank, const Report& report);
  /// The first that has come to light, or "".
  const std::string& disagreement() const { return disagreement_; }

 private:
  std::map<std::pair<int32_t, int32_t>, Report> own_;
  std::map<std::tuple<int32_t, int32_t, uint64_t>, std::pair<int, Report>> received_;
  std::string disagreement_;
};

}  // namespace brazen::comm
