#pragma once

// Who belongs to a group, and what has become of them. All back ends but mpi use it.

#include <memory>
#include <optional>

#include "comm/bootstrap/connector.h"
#include "comm/call.h"
#include "comm/control/audit.h"
#include "comm/control/control_channel.h"

namespace brazen::comm {

/// What a rank's groups share.
struct Job {
  /// Control connections form a ring if all ranks listen, and otherwise a star around rank 0.
  Job(const Config& config, std::vector<std::vector<std::string>> addresses);

  const Config config;
  const int size;
  Connector connector;
  ControlChannel control;
  std::vector<ConnectionId> control_connections;
};

class Membership {
 public:
  /// The group of all ranks.
  static std::unique_ptr<Membership> of_job(const Config& config);
  Membership(std::shared_ptr<Job> job, uint64_t id, std::vector<int> job_ranks);
  ~Membership();

  /// The next group to be split from this one.
  std::unique_ptr<Membership> subgroup(const std::vector<int>& ranks);

  /// Waits for all members, up to the start-up timeout, and gives each one's `contact`: what
  /// its peers need to reach it.
  std::vector<std::string> join(const std::string& contact);

  /// Around each call. `begin` throws if the call cannot complete.
  void begin(const Call& call);
  void complete();
  /// Throws if the present call, which has seen no progress for `seconds`, should give up.
  /// `awaited` is the member that it needs now, or -1, and `detail` any more about that.
  void check(double seconds, int awaited, const std::string& detail = "");
  /// The same for a call that is complete but for its work on a GPU.
  void check_queued(const Call& call, double seconds);
  /// What a ping is answered with. `check` and `complete` see to it.
  void set_waiting(bool waiting);
  /// After a connection broke, waits a moment for a message about `member`, or with -1 of any, and
  /// throws the first cause if that becomes known.
  void await_root_cause(int member);
  /// Throws for a connection to `member` that broke.
  [[noreturn]] void report_broken_link(int member);
  /// Tells the others that this rank makes no more calls.
  void end(const std::string& reason);
  /// The same, for no fault.
  void leave();
  bool has_left(int member);

  /// Has the members compare a call later, through an `Audit`.
  void audit(const Call& call);
  /// After the last call, has them compare the rest.
  void finish_audit();
  /// What the audit has found so far, or "".
  const std::string& disagreement();

  Job& job() const { return *job_; }
  uint64_t id() const { return id_; }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(job_ranks_.size()); }
  int job_rank(int member) const { return job_ranks_[member]; }

 private:
  struct Member {
    std::optional<std::string> contact;
    std::optional<ControlMessage> end;
    bool lost = false;
    std::optional<uint64_t> pong;  ///< The answer to the last ping.
    int blocked_on = -1;           ///< The member that has long kept its send waiting.
  };

  void publish(const Audit::Report& report);
  void read_messages();
  void check_ends(double seconds) const;
  void check_for_cycle(double seconds);
  [[noreturn]] void report_gone(int member) const;
  [[noreturn]] void give_up_joining(const std::vector<ConnectionId>& unconnected) const;
  [[noreturn]] void time_out(int awaited, const std::string& detail);
  /// "rank 1 and rank 3": the other members that fit.
  std::string names(const std::function<bool(int member)>& fits) const;

  const std::shared_ptr<Job> job_;
  const uint64_t id_;
  const std::vector<int> job_ranks_;
  std::vector<int> members_by_job_rank_;
  int rank_;
  std::vector<Member> members_;
  std::vector<int> departed_;  ///< In the order of their messages, so that causes precede effects.
  size_t messages_read_ = 0;
  uint64_t completed_ = 0, splits_ = 0;
  Call call_;
  Audit audit_;
  bool waiting_ = false, blocked_ = false, ended_ = false;
};

}  // namespace brazen::comm
