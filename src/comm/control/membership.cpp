#include "comm/control/membership.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "comm/bootstrap/secret.h"
#include "comm/error.h"
#include "comm/wait.h"

namespace brazen::comm {
namespace {

/// A rank may exit while its last data is on the way. Its peers wait this long for that.
constexpr double kLastDataSeconds = 2;
/// How long control messages get to cross the job.
constexpr double kPropagationSeconds = 1;
/// A send that makes no progress for this long says so. After twice that, all such messages are in.
constexpr double kBlockedSeconds = 2;
constexpr double kForever = std::numeric_limits<double>::infinity();

}  // namespace

Job::Job(const Config& config, std::vector<std::vector<std::string>> addresses)
    : config(config),
      size(static_cast<int>(addresses.size())),
      connector(config, std::move(addresses)),
      control(config.rank) {
  const bool is_ring = size > 2 && connector.rails(1) > 0;
  for (int from = is_ring ? 0 : 1; from < size; ++from) {
    const ConnectionId connection{0, from, is_ring ? (from + 1) % size : 0, ConnectionId::kControl};
    if (connection.from == config.rank || connection.to == config.rank)
      control_connections.push_back(connection);
  }
}

std::unique_ptr<Membership> Membership::of_job(const Config& config) {
  std::vector<std::vector<std::string>> addresses = config.addresses;
  if (config.backend != "ring") {
    addresses.assign(config.size, {});
    addresses[0] = {config.coordinator};
  }
  std::vector<int> everyone(addresses.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  return std::make_unique<Membership>(std::make_shared<Job>(config, std::move(addresses)), 0,
                                      std::move(everyone));
}

Membership::Membership(std::shared_ptr<Job> job, uint64_t id, std::vector<int> job_ranks)
    : job_(std::move(job)),
      id_(id),
      job_ranks_(std::move(job_ranks)),
      members_by_job_rank_(job_->size, -1),
      members_(job_ranks_.size()) {
  for (int member = 0; member < size(); ++member) members_by_job_rank_[job_rank(member)] = member;
  rank_ = members_by_job_rank_[job_->config.rank];
}

Membership::~Membership() { leave(); }

void Membership::leave() { end(cat("Lost rank ", job_rank(rank_), ": it has left the group.")); }

std::unique_ptr<Membership> Membership::subgroup(const std::vector<int>& ranks) {
  std::vector<int> job_ranks(ranks.size());
  std::ranges::transform(ranks, job_ranks.begin(), [&](int member) { return job_rank(member); });
  const uint64_t id = keyed_hash({id_, ++splits_}, ranks.data(), ranks.size() * sizeof(int));
  return std::make_unique<Membership>(job_, id, std::move(job_ranks));
}

void Membership::read_messages() {
  while (messages_read_ < job_->control.size()) {
    ControlMessage message = job_->control.at(messages_read_++);
    if (message.rank < 0 || message.rank >= job_->size) continue;
    const int index = members_by_job_rank_[message.rank];
    if (index < 0) continue;
    Member& member = members_[index];
    const bool was_here = !member.end && !member.lost;
    if (message.type == MessageType::pong) member.pong = message.count;
    if (message.type == MessageType::lost && index != rank_) member.lost = true;
    if (message.type == MessageType::joined && message.group == id_) member.contact = message.text;
    if (message.type == MessageType::blocked && message.group == id_ &&
        message.count <= members_.size()) {
      member.blocked_on = static_cast<int>(message.count) - 1;
    }
    if (Audit::Report report{}; message.type == MessageType::audit && message.group == id_ &&
                                message.text.size() == sizeof report) {
      std::memcpy(&report, message.text.data(), sizeof report);
      audit_.compare(message.rank, report);
    }
    if (message.type == MessageType::ended && message.group == id_) member.end = std::move(message);
    if (was_here && (member.end || member.lost)) departed_.push_back(index);
  }
}

bool Membership::has_left(int member) {
  read_messages();
  return members_[member].end || members_[member].lost;
}

void Membership::publish(const Audit::Report& report) {
  job_->control.publish({MessageType::audit,
                         job_rank(rank_),
                         id_,
                         0,
                         {reinterpret_cast<const char*>(&report), sizeof report}});
}

void Membership::audit(const Call& call) {
  if (const auto report = audit_.add(rank_, call)) publish(*report);
}

void Membership::finish_audit() {
  for (const Audit::Report& report : audit_.reports()) publish(report);
}

const std::string& Membership::disagreement() {
  read_messages();
  return audit_.disagreement();
}

std::string Membership::names(const std::function<bool(int member)>& fits) const {
  constexpr int kMostNames = 8;
  std::string text;
  int count = 0;
  for (int member = 0; member < size(); ++member) {
    if (member == rank_ || !fits(member) || ++count > kMostNames) continue;
    text += cat(count > 1 ? " and rank " : "rank ", job_rank(member));
  }
  return count > kMostNames ? cat(text, " and ", count - kMostNames, " more") : text;
}

void Membership::give_up_joining(const std::vector<ConnectionId>& unconnected) const {
  // Ranks beyond a missing neighbour cannot be heard, so the neighbour is the one to name.
  std::string missing;
  for (const ConnectionId& connection : unconnected) {
    missing += cat(missing.empty() ? "rank " : " and rank ",
                   connection.from == job_rank(rank_) ? connection.to : connection.from,
                   job_->connector.diagnosis(connection));
  }
  if (missing.empty()) missing = names([&](int member) { return !members_[member].contact; });
  const bool needs_advice =
      job_->config.secret.empty() && missing.find(kSecretsDiffer) != missing.npos;
  throw Failure(
      "Start-up timed out after ", job_->config.startup_timeout, " s, waiting for ", missing, ". ",
      needs_advice ? default_secret_advice() : "BRAZEN_COMM_STARTUP_TIMEOUT sets the limit.");
}

std::vector<std::string> Membership::join(const std::string& contact) {
  const double start = now();
  job_->control.publish({MessageType::joined, job_rank(rank_), id_, 0, contact});
  std::vector<ConnectionId> unconnected = std::exchange(job_->control_connections, {});
  const auto connect = [&](const ConnectionId& connection) {
    Descriptor socket = job_->connector.take(connection);
    if (!socket) return false;
    job_->control.connect(connection.from == job_rank(rank_) ? connection.to : connection.from,
                          std::move(socket));
    return true;
  };
  const auto has_joined = [](const Member& member) { return member.contact.has_value(); };
  try {
    for (;; back_off(now() - start)) {
      std::erase_if(unconnected, connect);
      read_messages();
      if (unconnected.empty() && std::ranges::all_of(members_, has_joined)) break;
      if (!std::ranges::all_of(members_, has_joined)) check_ends(kForever);
      if (now() - start > job_->config.startup_timeout) give_up_joining(unconnected);
      poll_interrupts();
    }
  } catch (const Failure& failure) {
    end(failure.what());
    throw;
  }
  std::vector<std::string> contacts;
  contacts.reserve(members_.size());
  for (const Member& member : members_) contacts.push_back(*member.contact);
  return contacts;
}

void Membership::report_gone(int member) const {
  if (members_[member].end) throw Failure(members_[member].end->text);
  throw Failure("Lost rank ", job_rank(member), ": its process ended or its connection broke.");
}

void Membership::check_ends(double seconds) const {
  for (const int index : departed_) {
    const Member& member = members_[index];
    if (call_.is_collective() && member.end) {
      if (member.end->count <= completed_) throw Failure(member.end->text);
    } else if ((call_.is_collective() || index == call_.peer) && seconds > kLastDataSeconds) {
      report_gone(index);
    }
  }
}

void Membership::begin(const Call& call) {
  call_ = call;
  read_messages();
  // No rank completes a collective before all have entered it, so none that is gone has.
  check_ends(call.kind == Kind::recv ? 0 : kForever);
}

void Membership::set_waiting(bool waiting) {
  if (waiting != std::exchange(waiting_, waiting)) job_->control.waiting += waiting ? 1 : -1;
}

void Membership::complete() {
  set_waiting(false);
  if (call_.is_collective()) ++completed_;
  if (std::exchange(blocked_, false))
    job_->control.publish({MessageType::blocked, job_rank(rank_), id_});
}

void Membership::check(double seconds, int awaited, const std::string& detail) {
  set_waiting(true);
  read_messages();
  check_ends(seconds);
  // A send whose connection is not there yet may still go through by itself.
  if (call_.kind == Kind::send && awaited >= 0 && detail.empty()) check_for_cycle(seconds);
  const double limit = job_->config.timeout;
  if (limit > 0 && seconds > limit) time_out(awaited, detail);
}

void Membership::check_queued(const Call& call, double seconds) {
  const Call present = std::exchange(call_, call);
  set_waiting(true);
  read_messages();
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

void Membership::check_for_cycle(double seconds) {
  if (seconds > kBlockedSeconds && !std::exchange(blocked_, true)) {
    job_->control.publish({MessageType::blocked, job_rank(rank_), id_, call_.peer + uint64_t{1}});
  }
  if (seconds < 2 * kBlockedSeconds) return;
  std::string path = cat("rank ", job_rank(rank_));
  for (int member = call_.peer, hops = 0; member >= 0 && hops < size(); ++hops) {
    path += cat(" to rank ", job_rank(member));
    if (member == rank_) {
      throw Failure("The ranks wait for each other: their sends go from ", path,
                    ", and are too large to buffer. One of them must receive first.");
    }
    member = members_[member].blocked_on;
  }
}

void Membership::time_out(int awaited, const std::string& detail) {
  // The awaited rank may itself be waiting, so ask who is really holding things up.
  for (Member& member : members_) member.pong.reset();
  job_->control.publish({MessageType::ping, job_rank(rank_)});
  const auto is_unresponsive = [&](int member) {
    return !members_[member].pong && !members_[member].end;
  };
  for (const double start = now();
       now() - start < kPropagationSeconds && !names(is_unresponsive).empty();) {
    back_off(now() - start);
    read_messages();
    check_ends(kForever);
  }
  // The centre of a star passes on all answers, so without it there are none.
  const int centre = job_->connector.rails(job_->size - 1) == 0 ? members_by_job_rank_[0] : -1;
  const bool centre_is_unresponsive = centre >= 0 && centre != rank_ && is_unresponsive(centre);
  const std::string unresponsive = names([&](int member) {
    return is_unresponsive(member) && (!centre_is_unresponsive || member == centre);
  });
  const std::string busy = names([&](int member) {
    return members_[member].pong == 0U && (call_.is_collective() || member == awaited);
  });
  std::string cause = awaited < 0 ? "all ranks are waiting"
                                  : cat("nothing came from rank ", job_rank(awaited), detail);
  if (!busy.empty()) cause = cat("the call was not matched by ", busy, detail);
  if (!unresponsive.empty()) cause = cat("there is no sign of life from ", unresponsive);
  throw Failure("The ", name_of(call_.kind), " of rank ", job_rank(rank_), " timed out after ",
                job_->config.timeout, " s: ", cause, ". BRAZEN_COMM_TIMEOUT sets the limit.");
}

void Membership::await_root_cause(int member) {
  const auto is_explained = [&] { return member < 0 ? !departed_.empty() : has_left(member); };
  for (const double start = now(); !is_explained() && now() - start < kPropagationSeconds;
       read_messages()) {
    back_off(now() - start);
  }
  check_ends(kForever);
}

void Membership::report_broken_link(int member) {
  await_root_cause(member);
  report_gone(member);
}

void Membership::end(const std::string& reason) {
  set_waiting(false);
  if (std::exchange(ended_, true)) return;
  job_->control.publish({MessageType::ended, job_rank(rank_), id_, completed_, reason});
}

}  // namespace brazen::comm
