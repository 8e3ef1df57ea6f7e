#include "comm/roster.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "comm/error.h"
#include "comm/secret.h"
#include "comm/wait.h"

namespace brazen::comm {
namespace {

/// A rank may exit while its last data is on the way. Its peers wait this long for that.
constexpr double kLastDataSeconds = 2;
/// How long notices get to cross the job.
constexpr double kNoticeSeconds = 1;
/// A send that makes no progress for this long says so. After twice that, all news is in.
constexpr double kStuckSeconds = 2;
constexpr double kForever = std::numeric_limits<double>::infinity();

}  // namespace

Job::Job(const Config& config, std::vector<std::vector<std::string>> addresses)
    : config(config),
      size(static_cast<int>(addresses.size())),
      switchboard(config, std::move(addresses)),
      bulletin(config.rank) {
  const bool is_ring = size > 2 && switchboard.lanes(1) > 0;
  for (int from = is_ring ? 0 : 1; from < size; ++from) {
    const Line line{0, from, is_ring ? (from + 1) % size : 0, Line::kControl};
    if (line.from == config.rank || line.to == config.rank) control_lines.push_back(line);
  }
}

std::unique_ptr<Roster> Roster::of_job(const Config& config) {
  std::vector<std::vector<std::string>> addresses = config.addresses;
  if (config.backend != "ring") {
    addresses.assign(config.size, {});
    addresses[0] = {config.coordinator};
  }
  std::vector<int> everyone(addresses.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  return std::make_unique<Roster>(std::make_shared<Job>(config, std::move(addresses)), 0,
                                  std::move(everyone));
}

Roster::Roster(std::shared_ptr<Job> job, uint64_t id, std::vector<int> job_ranks)
    : job_(std::move(job)),
      id_(id),
      job_ranks_(std::move(job_ranks)),
      members_by_job_rank_(job_->size, -1),
      members_(job_ranks_.size()) {
  for (int member = 0; member < size(); ++member) members_by_job_rank_[job_rank(member)] = member;
  rank_ = members_by_job_rank_[job_->config.rank];
}

Roster::~Roster() { leave(); }

void Roster::leave() { end(cat("Lost rank ", job_rank(rank_), ": it has left the group.")); }

std::unique_ptr<Roster> Roster::subgroup(const std::vector<int>& ranks) {
  std::vector<int> job_ranks(ranks.size());
  std::ranges::transform(ranks, job_ranks.begin(), [&](int member) { return job_rank(member); });
  const uint64_t id = keyed_hash({id_, ++splits_}, ranks.data(), ranks.size() * sizeof(int));
  return std::make_unique<Roster>(job_, id, std::move(job_ranks));
}

void Roster::catch_up() {
  while (notices_read_ < job_->bulletin.size()) {
    Notice notice = job_->bulletin.at(notices_read_++);
    if (notice.rank < 0 || notice.rank >= job_->size) continue;
    const int index = members_by_job_rank_[notice.rank];
    if (index < 0) continue;
    Member& member = members_[index];
    const bool was_here = !member.end && !member.lost;
    if (notice.topic == Topic::present) member.answer = notice.count;
    if (notice.topic == Topic::lost && index != rank_) member.lost = true;
    if (notice.topic == Topic::joined && notice.group == id_) member.card = notice.text;
    if (notice.topic == Topic::sending && notice.group == id_ && notice.count <= members_.size()) {
      member.stuck_on = static_cast<int>(notice.count) - 1;
    }
    if (Audit::Report report{}; notice.topic == Topic::audit && notice.group == id_ &&
                                notice.text.size() == sizeof report) {
      std::memcpy(&report, notice.text.data(), sizeof report);
      audit_.hear(notice.rank, report);
    }
    if (notice.topic == Topic::ended && notice.group == id_) member.end = std::move(notice);
    if (was_here && (member.end || member.lost)) departed_.push_back(index);
  }
}

bool Roster::has_left(int member) {
  catch_up();
  return members_[member].end || members_[member].lost;
}

void Roster::post(const Audit::Report& report) {
  job_->bulletin.post({Topic::audit,
                       job_rank(rank_),
                       id_,
                       0,
                       {reinterpret_cast<const char*>(&report), sizeof report}});
}

void Roster::audit(const Call& call) {
  if (const auto report = audit_.add(rank_, call)) post(*report);
}

void Roster::finish_audit() {
  for (const Audit::Report& report : audit_.reports()) post(report);
}

const std::string& Roster::disagreement() {
  catch_up();
  return audit_.disagreement();
}

std::string Roster::names(const std::function<bool(int member)>& fits) const {
  constexpr int kMostNames = 8;
  std::string text;
  int count = 0;
  for (int member = 0; member < size(); ++member) {
    if (member == rank_ || !fits(member) || ++count > kMostNames) continue;
    text += cat(count > 1 ? " and rank " : "rank ", job_rank(member));
  }
  return count > kMostNames ? cat(text, " and ", count - kMostNames, " more") : text;
}

void Roster::give_up_joining(const std::vector<Line>& unconnected) const {
  // Ranks beyond a missing neighbour cannot be heard, so the neighbour is the one to name.
  std::string missing;
  for (const Line& line : unconnected) {
    missing +=
        cat(missing.empty() ? "rank " : " and rank ",
            line.from == job_rank(rank_) ? line.to : line.from, job_->switchboard.trouble(line));
  }
  if (missing.empty()) missing = names([&](int member) { return !members_[member].card; });
  const bool needs_advice =
      job_->config.secret.empty() && missing.find(kSecretsDiffer) != missing.npos;
  throw Failure(
      "Start-up timed out after ", job_->config.startup_timeout, " s, waiting for ", missing, ". ",
      needs_advice ? default_secret_advice() : "BRAZEN_COMM_STARTUP_TIMEOUT sets the limit.");
}

std::vector<std::string> Roster::join(const std::string& card) {
  const double start = now();
  job_->bulletin.post({Topic::joined, job_rank(rank_), id_, 0, card});
  std::vector<Line> unconnected = std::exchange(job_->control_lines, {});
  const auto connect = [&](const Line& line) {
    Descriptor socket = job_->switchboard.take(line);
    if (!socket) return false;
    job_->bulletin.connect(line.from == job_rank(rank_) ? line.to : line.from, std::move(socket));
    return true;
  };
  const auto has_card = [](const Member& member) { return member.card.has_value(); };
  try {
    for (;; doze(now() - start)) {
      std::erase_if(unconnected, connect);
      catch_up();
      if (unconnected.empty() && std::ranges::all_of(members_, has_card)) break;
      if (!std::ranges::all_of(members_, has_card)) check_ends(kForever);
      if (now() - start > job_->config.startup_timeout) give_up_joining(unconnected);
      poll_interrupts();
    }
  } catch (const Failure& failure) {
    end(failure.what());
    throw;
  }
  std::vector<std::string> cards;
  cards.reserve(members_.size());
  for (const Member& member : members_) cards.push_back(*member.card);
  return cards;
}

void Roster::report_gone(int member) const {
  if (members_[member].end) throw Failure(members_[member].end->text);
  throw Failure("Lost rank ", job_rank(member), ": its process ended or its connection broke.");
}

void Roster::check_ends(double seconds) const {
  for (const int index : departed_) {
    const Member& member = members_[index];
    if (call_.is_collective() && member.end) {
      if (member.end->count <= completed_) throw Failure(member.end->text);
    } else if ((call_.is_collective() || index == call_.peer) && seconds > kLastDataSeconds) {
      report_gone(index);
    }
  }
}

void Roster::begin(const Call& call) {
  call_ = call;
  catch_up();
  // No rank completes a collective before all have entered it, so none that is gone has.
  check_ends(call.kind == Kind::recv ? 0 : kForever);
}

void Roster::set_waiting(bool waiting) {
  if (waiting != std::exchange(waiting_, waiting)) job_->bulletin.waiting += waiting ? 1 : -1;
}

void Roster::complete() {
  set_waiting(false);
  if (call_.is_collective()) ++completed_;
  if (std::exchange(stuck_, false)) job_->bulletin.post({Topic::sending, job_rank(rank_), id_});
}

void Roster::check(double seconds, int awaited, const std::string& detail) {
  set_waiting(true);
  catch_up();
  check_ends(seconds);
  // A send whose connection is not there yet may still go through by itself.
  if (call_.kind == Kind::send && awaited >= 0 && detail.empty()) check_for_cycle(seconds);
  const double limit = job_->config.timeout;
  if (limit > 0 && seconds > limit) time_out(awaited, detail);
}

void Roster::check_queued(const Call& call, double seconds) {
  const Call present = std::exchange(call_, call);
  set_waiting(true);
  catch_up();
  // A rank's count of completed calls includes queued ones, so it proves nothing here.
  for (const int index : departed_) {
    if ((call.is_collective() || index == call.peer) && seconds > kLastDataSeconds) {
      report_gone(index);
    }
  }
  const double limit = job_->config.timeout;
  if (limit > 0 && seconds > limit) time_out(-1, "");
  call_ = present;
}

void Roster::check_for_cycle(double seconds) {
  if (seconds > kStuckSeconds && !std::exchange(stuck_, true)) {
    job_->bulletin.post({Topic::sending, job_rank(rank_), id_, call_.peer + uint64_t{1}});
  }
  if (seconds < 2 * kStuckSeconds) return;
  std::string path = cat("rank ", job_rank(rank_));
  for (int member = call_.peer, hops = 0; member >= 0 && hops < size(); ++hops) {
    path += cat(" to rank ", job_rank(member));
    if (member == rank_) {
      throw Failure("The ranks wait for each other: their sends go from ", path,
                    ", and are too large to buffer. One of them must receive first.");
    }
    member = members_[member].stuck_on;
  }
}

void Roster::time_out(int awaited, const std::string& detail) {
  // The awaited rank may itself be waiting, so ask who is really holding things up.
  for (Member& member : members_) member.answer.reset();
  job_->bulletin.post({Topic::roll_call, job_rank(rank_)});
  const auto is_mute = [&](int member) {
    return !members_[member].answer && !members_[member].end;
  };
  for (const double start = now(); now() - start < kNoticeSeconds && !names(is_mute).empty();) {
    doze(now() - start);
    catch_up();
    check_ends(kForever);
  }
  // The centre of a star passes on all answers, so without it there are none.
  const int centre = job_->switchboard.lanes(job_->size - 1) == 0 ? members_by_job_rank_[0] : -1;
  const bool centre_is_mute = centre >= 0 && centre != rank_ && is_mute(centre);
  const std::string mute =
      names([&](int member) { return is_mute(member) && (!centre_is_mute || member == centre); });
  const std::string busy = names([&](int member) {
    return members_[member].answer == 0U && (call_.is_collective() || member == awaited);
  });
  std::string cause = awaited < 0 ? "all ranks are waiting"
                                  : cat("nothing came from rank ", job_rank(awaited), detail);
  if (!busy.empty()) cause = cat("the call was not matched by ", busy, detail);
  if (!mute.empty()) cause = cat("there is no sign of life from ", mute);
  throw Failure("The ", name_of(call_.kind), " of rank ", job_rank(rank_), " timed out after ",
                job_->config.timeout, " s: ", cause, ". BRAZEN_COMM_TIMEOUT sets the limit.");
}

void Roster::seek_cause(int member) {
  const auto is_explained = [&] { return member < 0 ? !departed_.empty() : has_left(member); };
  for (const double start = now(); !is_explained() && now() - start < kNoticeSeconds; catch_up()) {
    doze(now() - start);
  }
  check_ends(kForever);
}

void Roster::blame(int member) {
  seek_cause(member);
  report_gone(member);
}

void Roster::end(const std::string& reason) {
  set_waiting(false);
  if (std::exchange(ended_, true)) return;
  job_->bulletin.post({Topic::ended, job_rank(rank_), id_, completed_, reason});
}

}  // namespace brazen::comm
